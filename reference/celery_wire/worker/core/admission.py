"""The one table that decides what becomes of a valid task message (spec chapter 7).

It is consulted when the message arrives, and again just before the task starts.
"""

from collections.abc import Callable, Container
from enum import Enum, auto

from msgspec import Struct

from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.core.revocations import Revocations


class Verdict(Enum):
    REVOKED = auto()  # Store REVOKED, and acknowledge.
    UNKNOWN = auto()  # Store FAILURE, and quarantine.
    EXPIRED = auto()  # Store REVOKED, and acknowledge.
    NOT_DUE = auto()  # Park on the broker.
    RUN = auto()


class Facts(Struct, frozen=True):
    now: float
    registered: Container[str]
    revocations: Revocations


# The first row that applies wins.
_TABLE: tuple[tuple[Verdict, Callable[[TaskMessage, Facts], object]], ...] = (
    (Verdict.REVOKED, lambda task, facts: facts.revocations.covers(task)),
    (Verdict.UNKNOWN, lambda task, facts: task.name not in facts.registered),
    (Verdict.EXPIRED, lambda task, facts: task.expires and task.expires.timestamp() <= facts.now),
    (Verdict.NOT_DUE, lambda task, facts: task.eta and task.eta.timestamp() > facts.now),
)


def judge(task: TaskMessage, facts: Facts) -> Verdict:
    for verdict, applies in _TABLE:
        if applies(task, facts):
            return verdict
    return Verdict.RUN


def next_verdict_at(task: TaskMessage) -> float:
    """When a task that is not due must be judged again."""
    return min(moment.timestamp() for moment in (task.eta, task.expires) if moment)
