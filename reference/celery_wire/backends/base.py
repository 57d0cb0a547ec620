"""What clients and tasks need of a result backend. `nonblocking` has what a worker needs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.workflows.chords import ChordSize, Saved


class Chords(Protocol):
    """What a producer does with chords and saved groups."""

    def open(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        """Unless `anew`, a chord of the same id that has ended stays ended."""

    def add_member(self, group_id: str, count: int) -> None:
        """Change the number of members that a chord waits for."""

    def save_group(self, group: Saved) -> None: ...

    def restore_group(self, group_id: str) -> Saved | None: ...

    def forget_group(self, group_id: str) -> None: ...


class Notices(Protocol):
    """One subscription, for an event loop, to the changes of any number of results."""

    is_open: bool

    def open(self) -> None:
        """Start to connect, if need be. A watched id is also reported once it is subscribed."""

    def watch(self, task_id: str) -> None: ...

    def unwatch(self, task_id: str) -> None: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """Safe to share between threads, and to use on both sides of a fork.

    Any method raises BackendUnavailable, or with rpc BrokerUnavailable, when it cannot be reached.
    """

    location: str
    # Whether any process can read any result, rather than only the one that sent the task.
    shared: bool
    chords: Chords | None

    def reply_to(self) -> str | None:
        """The `reply_to` property for a task whose result this process will read."""

    def store(self, records: Sequence[Record]) -> None:
        """Return once all are stored. A stored SUCCESS is never replaced."""

    def read(self, task_id: str) -> Result: ...

    def read_many(self, task_ids: Sequence[str]) -> list[Result]: ...

    def wait(self, task_id: str, timeout: float) -> Result:
        """The result once it is final, or as it is after at most `timeout` seconds."""

    def notices(self, on_change: Callable[[str], None]) -> Notices | None:
        """None if the backend announces nothing."""

    def forget(self, task_id: str) -> None: ...

    def close(self) -> None: ...
