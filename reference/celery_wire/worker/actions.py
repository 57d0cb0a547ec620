"""What the core asks the loop to do."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from celery_wire.protocol.chords import ChordPart, ChordSize
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Record
from celery_wire.protocol.revocation import Revocation
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.job import Job


class Effects(Struct, frozen=True):
    """What must be done, in this order, before a message is let go."""

    records: tuple[Record, ...] = ()
    sizes: tuple[ChordSize, ...] = ()
    sends: tuple[Send, ...] = ()
    parts: tuple[ChordPart, ...] = ()
    # Whether all this may have been done once already.
    again: bool = False
    # What only a Celery app's own code can do.
    calls: tuple[Callable[[], None], ...] = ()

    def __add__(self, other: "Effects") -> "Effects":
        return Effects(
            self.records + other.records,
            self.sizes + other.sizes,
            self.sends + other.sends,
            self.parts + other.parts,
            self.again or other.again,
            self.calls + other.calls,
        )


class Ack(Struct, frozen=True):
    pass


class Release(Struct, frozen=True):
    pass


class Park(Struct, frozen=True):
    until: float
    headers: dict[str, Any] = {}


class Quarantine(Struct, frozen=True):
    reason: str


Fate = Ack | Release | Park | Quarantine


class Settle(Struct, frozen=True):
    """Carry out the effects, and only then let the message go."""

    delivery: Delivery
    fate: Fate
    task: TaskMessage | None = None
    effects: Effects = Effects()
    run_seconds: float = 0.0


class Check(Struct, frozen=True):
    """Look up a redelivered task's stored result and its unfinished attempts, and tell the core."""

    job: Job


class CountAttempt(Struct, frozen=True):
    """Note on the broker that a redelivered task starts, in case it takes the worker with it."""

    job: Job


class ForgetAttempts(Struct, frozen=True):
    job: Job


class Remember(Struct, frozen=True):
    revocation: Revocation


class AckEarly(Struct, frozen=True):
    """Acknowledge a task that must not run twice, and tell the core whether it was ours."""

    job: Job


class Start(Struct, frozen=True):
    job: Job
    time_limit: float | None
    soft_time_limit: float | None


class Terminate(Struct, frozen=True):
    job: Job
    signal: int


class MarkRevoked(Struct, frozen=True):
    """Tell callers at once, unless the stored state shows that a task has started or ended."""

    records: tuple[Record, ...]


class Report(Struct, frozen=True):
    """Something has happened to a task. The kinds and fields are those of the task events."""

    kind: str
    job: Job
    fields: dict[str, Any] = {}


Action = (
    Settle
    | Check
    | CountAttempt
    | ForgetAttempts
    | Remember
    | AckEarly
    | Start
    | Terminate
    | MarkRevoked
    | Report
)
