"""Results in this process's memory, for tests."""

import math
from collections import defaultdict
from collections.abc import Sequence

from celery_wire.backends.base import Chords, Joined
from celery_wire.protocol import results
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.workflows import chords
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize, Saved
from celery_wire.settings import Settings


class MemoryBackend:
    location = "memory"
    shared = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._payloads: dict[str, bytes] = {}
        self.chords: Chords | None = _MemoryChords(settings)

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        for record in records:
            if self.read(record.task_id).status != results.SUCCESS:
                self._payloads[record.task_id] = record.payload

    def store_unless_started(self, records: Sequence[Record]) -> None:
        self.store([record for record in records if record.task_id not in self._payloads])

    def read(self, task_id: str) -> Result:
        if task_id not in self._payloads:
            return Result(task_id)
        return results.read_result(task_id, _load(self._payloads[task_id], self._settings))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        return list(map(self.read, task_ids))

    def wait(self, task_id: str, timeout: float) -> Result:
        if not (result := self.read(task_id)).ready:
            raise TimeoutError(f"task {task_id} is {result.status}, and no worker will change that")
        return result

    def forget(self, task_id: str) -> None:
        self._payloads.pop(task_id, None)

    def close(self) -> None:
        """There is nothing to close."""


class _MemoryChords:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sizes: dict[str, int] = {}
        self._parts: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
        self._saved: dict[str, Saved] = {}

    def open(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        self._sizes |= {chord.group_id: chord.size for chord in sizes}

    def join(self, part: ChordPart) -> ChordClaim | Joined:
        parts = self._parts[part.group_id]
        parts.setdefault(part.index or 0, part.payload)
        if len(parts) < self._sizes.get(part.group_id, math.inf):
            return Joined.WAITING
        loaded = (_load(parts[index], self._settings) for index in sorted(parts))
        return ChordClaim(part.group_id, list(map(chords.read_part, loaded)))

    def close(self, group_id: str) -> None:
        del self._sizes[group_id], self._parts[group_id]

    def save_group(self, group: Saved) -> None:
        self._saved[group.id] = group

    def restore_group(self, group_id: str) -> Saved | None:
        return self._saved.get(group_id)

    def forget_group(self, group_id: str) -> None:
        self._saved.pop(group_id, None)


def _load(payload: bytes, settings: Settings) -> object:
    return results.load_stored(payload, settings.result_serializer, settings.limits)
