"""Choosing among failed tasks or quarantined messages, and retrying or dropping those."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct

from celery_wire.admin.tasks import identify, is_named, workflow_parts
from celery_wire.brokers.base import Decision, KeptStore
from celery_wire.client.base_app import BaseApp
from celery_wire.errors import ConfigurationError, DecodeError
from celery_wire.protocol import results
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.kept import Kept

Chooser = Callable[[Kept], bool]

# By what `workflow_parts` finds, what a retry means for the workflow of a task that has failed.
WORKFLOW_NOTES = {
    "chain": "Later steps and callbacks run if it succeeds now. Until then they stay FAILURE.",
    "chord": "Its chord has failed and stays so: the body does not run. Send the chord again.",
    "errbacks": "Its errbacks have run already, and run again if it fails again.",
    "unknown": "If it is a step of a chain, the chain goes on. If in a chord, that stays failed.",
}


class Selection(Struct, frozen=True):
    """An entry is chosen if it meets every part that is given."""

    # An entry's own, or its task's.
    ids: Collection[str] = ()
    tasks: Sequence[str] = ()
    since: float | None = None

    def __call__(self, entry: Kept) -> bool:
        label = entry.label
        return (
            (not self.ids or label.id in self.ids or label.task_id in self.ids)
            and (not self.tasks or is_named(label.task, self.tasks))
            and (self.since is None or label.timestamp >= self.since)
        )


@dataclass
class Retried:
    """What a retry has done so far."""

    sent: int = 0
    # They stay where they are, since a worker would discard them.
    expired: int = 0
    # How many of those sent have each part of a workflow.
    workflows: Counter[str] = field(default_factory=Counter)


def visit(store: KeptStore, queues: Sequence[str], on_entry: Callable[[Kept], object]) -> None:
    """Each queue's entries come oldest first."""

    def decide(entry: Kept) -> Decision:
        on_entry(entry)
        return Decision.KEEP

    for queue in queues:
        store.review(queue, decide)


def drop(store: KeptStore, queues: Sequence[str], is_chosen: Chooser) -> int:
    dropped = 0

    def decide(entry: Kept) -> Decision:
        nonlocal dropped
        if not is_chosen(entry):
            return Decision.KEEP
        dropped += 1
        return Decision.DROP

    for queue in queues:
        store.review(queue, decide)
    return dropped


def retry(
    app: BaseApp, store: KeptStore, queues: Sequence[str], is_chosen: Chooser, done: Retried
) -> None:
    """Put each on its queue, under its own id. If `is_chosen` raises, `done` is still right."""

    def decide(entry: Kept) -> Decision:
        if not is_chosen(entry):
            return Decision.KEEP
        expires = identify(Delivery(entry.message, entry.queue), app.limits).expires
        if expires and expires.timestamp() <= time.time():
            done.expired += 1
            return Decision.KEEP
        _forget_failure(app, entry.label.task_id)
        done.sent += 1
        done.workflows.update(workflow_parts(entry.message, app.limits))
        return Decision.REPLAY

    for queue in queues:
        store.review(queue, decide)


def _forget_failure(app: BaseApp, task_id: str) -> None:
    """Otherwise a caller who asks now would be told of the old failure."""
    with suppress(DecodeError, ConfigurationError):
        backend = app.backend
        if backend and backend.shared and backend.read(task_id).status == results.FAILURE:
            backend.forget(task_id)
