"""Results in this process's memory, for tests."""

import math
from collections import defaultdict
from collections.abc import Sequence

from celery_wire.backends.base import Chords
from celery_wire.backends.nonblocking import Joined
from celery_wire.protocol import results
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.workflows import chords
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize, Saved
from celery_wire.settings import Settings


class MemoryBackend:
    """The Backend and Chords interfaces, as a client sees them."""

    location = "memory"
    shared = True

    def __init__(self, settings: Settings) -> None:
        self.payloads: dict[str, bytes] = {}
        self.chord_sizes: dict[str, int] = {}
        self.chords: Chords | None = self
        self._settings = settings
        self._saved: dict[str, Saved] = {}

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        for record in records:
            if self.read(record.task_id).status != results.SUCCESS:
                self.payloads[record.task_id] = record.payload

    def read(self, task_id: str) -> Result:
        if task_id not in self.payloads:
            return Result(task_id)
        return results.read_result(task_id, self.load(self.payloads[task_id]))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        return list(map(self.read, task_ids))

    def wait(self, task_id: str, timeout: float) -> Result:
        if not (result := self.read(task_id)).ready:
            raise TimeoutError(f"task {task_id} is {result.status}, and no worker will change that")
        return result

    def notices(self, on_change: object) -> None:
        return None

    def forget(self, task_id: str) -> None:
        self.payloads.pop(task_id, None)

    def close(self) -> None:
        """There is nothing to close."""

    def open(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        self.chord_sizes |= {chord.group_id: chord.size for chord in sizes}

    def add_member(self, group_id: str, count: int) -> None:
        self.chord_sizes[group_id] += count

    def save_group(self, group: Saved) -> None:
        self._saved[group.id] = group

    def restore_group(self, group_id: str) -> Saved | None:
        return self._saved.get(group_id)

    def forget_group(self, group_id: str) -> None:
        self._saved.pop(group_id, None)

    def load(self, payload: bytes) -> object:
        return results.load_stored(payload, self._settings.result_serializer, self._settings.limits)


class AsyncMemoryBackend:
    """The same results through a worker's interfaces. None of its coroutines ever suspends."""

    def __init__(self, backend: MemoryBackend) -> None:
        self._backend = backend
        self._parts: defaultdict[str, dict[tuple[int, str], bytes]] = defaultdict(dict)

    async def store(self, records: Sequence[Record], only_waiting: bool = False) -> None:
        self._backend.store(records)

    async def read(self, task_ids: Sequence[str]) -> list[bytes | None]:
        return list(map(self._backend.payloads.get, task_ids))

    async def open_chords(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        self._backend.open(sizes, anew)

    async def join_chord(self, part: ChordPart) -> Joined:
        parts = self._parts[part.group_id]
        parts.setdefault((part.index or 0, part.task_id), part.payload)
        is_complete = len(parts) >= self._backend.chord_sizes.get(part.group_id, math.inf)
        return Joined.CLAIMED if is_complete else Joined.WAITING

    async def read_chord(self, group_id: str) -> ChordClaim:
        payloads = [payload for _, payload in sorted(self._parts[group_id].items())]
        return ChordClaim(
            group_id, lambda: [chords.read_part(self._backend.load(each)) for each in payloads]
        )

    async def close_chord(self, group_id: str) -> None:
        del self._backend.chord_sizes[group_id], self._parts[group_id]

    def close(self) -> None:
        """There is nothing to close."""
