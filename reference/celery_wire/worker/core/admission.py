"""Whether a valid task may run now (spec chapter 7). It is asked on arrival and before a start."""

from collections.abc import Container

from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.core.revocations import Revocations
from celery_wire.worker.core.transitions import Event


def reason_not_to_run(
    task: TaskMessage, registered: Container[str], revocations: Revocations, now: float
) -> Event | None:
    """The first reason not to run it, or None if there is none."""
    if revocations.covers(task):
        return Event.REVOKED
    if task.name not in registered:
        return Event.UNKNOWN_TASK
    if task.expires and task.expires.timestamp() <= now:
        return Event.EXPIRED
    if task.eta and task.eta.timestamp() > now:  # LIFE-011
        return Event.NOT_DUE
    return None


def next_admission_at(task: TaskMessage) -> float:
    """When a task that is not due has to be looked at again."""
    return min(moment.timestamp() for moment in (task.eta, task.expires) if moment)
