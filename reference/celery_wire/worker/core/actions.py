"""What the core asks the loop to do."""

from typing import Any

from msgspec import Struct

from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Record
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.worker.core.state import Claim


class Ack(Struct, frozen=True):
    pass


class Restore(Struct, frozen=True):
    pass


class Park(Struct, frozen=True):
    until: float
    headers: dict[str, Any] = {}


class Quarantine(Struct, frozen=True):
    reason: str


Disposition = Ack | Restore | Park | Quarantine


class Settle(Struct, frozen=True):
    """Carry out the effects, and only then let the message go."""

    delivery: Delivery
    fate: Disposition
    task: TaskMessage | None = None
    effects: Effects = Effects()
    run_seconds: float = 0.0


class Check(Struct, frozen=True):
    """Look up a redelivered task's stored result and its unfinished attempts, and tell the core."""

    job: Claim


class CountAttempt(Struct, frozen=True):
    """Note on the broker that a redelivered task starts, in case it takes the worker with it."""

    job: Claim


class ForgetAttempts(Struct, frozen=True):
    job: Claim


class Remember(Struct, frozen=True):
    revocation: Revocation


class MarkAtMostOnce(Struct, frozen=True):
    """Acknowledge a task that must not run twice, and tell the core whether it was ours."""

    job: Claim


class Start(Struct, frozen=True):
    job: Claim
    time_limit: float | None
    soft_time_limit: float | None


class Terminate(Struct, frozen=True):
    job: Claim
    signal: int


class MarkRevoked(Struct, frozen=True):
    """Tell callers at once, unless the stored state shows that a task has started or ended."""

    records: tuple[Record, ...]


class Report(Struct, frozen=True):
    """Something has happened to a task. The kinds and fields are those of the task events."""

    kind: str
    job: Claim
    fields: dict[str, Any] = {}


Action = (
    Settle
    | Check
    | CountAttempt
    | ForgetAttempts
    | Remember
    | MarkAtMostOnce
    | Start
    | Terminate
    | MarkRevoked
    | Report
)
