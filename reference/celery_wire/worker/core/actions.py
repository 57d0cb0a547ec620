"""What the core asks the rest of the worker to do with a claim."""

from enum import StrEnum

from msgspec import Struct

from celery_wire.worker.core.reports import Report
from celery_wire.worker.core.state import Claim


class Step(StrEnum):
    """An action that leaves the message with the worker."""

    DECODE = "decode the body in a child process"
    CHECK = "look up its result and its attempts"
    MARK = "mark it as at most once"
    UNMARK = "remove the mark"
    # Only for a claim that `counts_attempts`.
    COUNT_ATTEMPT = "count an attempt"
    START = "send it to a pool process"
    SIGNAL = "signal its process"


class Store(StrEnum):
    """What to store, along with all that follows from it in a workflow."""

    OUTCOME = "store the outcome"
    FAILURE = "store FAILURE"
    REVOKED = "store REVOKED"
    # The worker that stored SUCCESS may have died before it sent what follows.
    SUCCESSORS = "send its next workflow steps again"


class Disposition(StrEnum):
    """What becomes of the message on the broker."""

    ACK = "acknowledge"
    RESTORE = "restore"
    PARK = "park"
    QUARANTINE = "quarantine"


class Settle(Struct, frozen=True):
    """Store something, if anything, and only then give up the message (SAFE-001)."""

    store: Store | None
    disposition: Disposition

    def __str__(self) -> str:
        return f"{self.store}, then {self.disposition}" if self.store else self.disposition


Action = tuple[Step | Settle | Report, Claim]
