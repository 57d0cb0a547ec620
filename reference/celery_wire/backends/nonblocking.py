"""What a worker's main process needs of a result backend. No method here blocks the event loop."""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum
from typing import Protocol

from celery_wire.backends.rpc import replies_of
from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Send
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize

Publish = Callable[[Sequence[Send]], Awaitable[None]]


class Joined(Enum):
    """What came of a member's report to its chord."""

    # Others have yet to report, or the body has been sent already.
    WAITING = "waiting"
    # The chord is complete, and this worker is to send its body.
    CLAIMED = "claimed"
    # The chord is complete, and another worker is sending its body.
    CONTESTED = "contested"


class AsyncResults(Protocol):
    """Any coroutine raises BackendUnavailable, or with rpc BrokerUnavailable, in an outage."""

    async def store(self, records: Sequence[Record], only_waiting: bool = False) -> None:
        """A stored SUCCESS is never replaced. With `only_waiting`, nor is STARTED or a failure."""

    async def read(self, task_ids: Sequence[str]) -> list[bytes | None]:
        """Each task's record, still encoded."""

    def close(self) -> None: ...


class AsyncChords(Protocol):
    """The steps in the life of a chord (spec chapter 12)."""

    async def open_chords(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        """Unless `anew`, a chord of the same id that has ended stays ended."""

    async def join_chord(self, part: ChordPart) -> Joined:
        """Count a member, once however often it reports."""

    async def read_chord(self, group_id: str) -> ChordClaim: ...

    async def close_chord(self, group_id: str) -> None: ...


class AsyncRpcResults:
    """Sends each result to its caller's reply queue. With no backend, it is never given any."""

    def __init__(self, publish: Publish, serializer: str) -> None:
        self._publish = publish
        self._serializer = serializer

    async def store(self, records: Sequence[Record], only_waiting: bool = False) -> None:
        if sends := replies_of(records, self._serializer):
            await self._publish(sends)

    async def read(self, task_ids: Sequence[str]) -> list[bytes | None]:
        """Only the caller can read a reply."""
        return [None] * len(task_ids)

    def close(self) -> None:
        """The connection is the broker's."""
