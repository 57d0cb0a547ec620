"""What each action is done to, what the operator should know first, and doing it."""

import time
from collections import Counter
from collections.abc import Sequence

from celery_wire.admin import kept, queued
from celery_wire.admin.tasks import workflow_parts
from celery_wire.brokers.base import StopReview
from celery_wire.client.app import App
from celery_wire.dashboard.change import QUEUE_ACTIONS, Change
from celery_wire.dashboard.monitor import Monitor
from celery_wire.dashboard.rows import Row
from celery_wire.dashboard.sources import Sources
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.kept import Kept
from celery_wire.protocol.task import TaskMessage

_EXAMPLES = 5
# Every worker holds each revoked id in memory.
_MOST_REVOKED = 10_000
_REVOKE_BATCH = 500


class Actions:
    """Each method reports through the Change that it is given."""

    def __init__(self, app: App, monitor: Monitor, sources: Sources) -> None:
        self._app = app
        self._monitor = monitor
        self._sources = sources

    def prepare(self, change: Change, chosen: Sequence[Row]) -> None:
        """Fix its targets: all that match its query, or else those that were chosen."""
        workflows: Counter[str] = Counter()
        query, now = change.query, time.time()

        def consider(row: Row) -> None:
            _advance(change)
            if query is not None and not query.matches(row, now):
                return
            if change.action not in row.actions:
                change.unreachable += 1
                return
            change.targets[row.queue or ""][row.entry or row.task_id or ""] += 1
            change.count += 1
            if change.count <= _EXAMPLES:
                change.examples.append(row)
            if change.action == "retry" and row.message:
                workflows.update(workflow_parts(row.message, self._app.limits))
            if change.action == "revoke" and change.count > _MOST_REVOKED:
                raise ConfigurationError(
                    f"More than {_MOST_REVOKED:,} tasks match, and every worker would have to "
                    "remember each of them. Drop them instead."
                )

        change.count = len(change.queues)
        if query is not None:
            self._sources.visit(change.state, query, consider)
        for row in chosen:
            consider(row)
        change.notes = _workflow_notes(workflows) + self._warnings(change)

    def carry_out(self, change: Change) -> None:
        try:
            if change.action in QUEUE_ACTIONS:
                self._pause_or_resume(change)
            elif change.action == "revoke":
                self._revoke(change)
            elif change.state in ("failed", "quarantined"):
                self._change_kept(change)
            else:
                self._change_queued(change)
        finally:
            self._sources.forget()

    def _warnings(self, change: Change) -> list[str]:
        snapshot = self._monitor.snapshot
        if change.action == "pause" and (nodes := snapshot.ignoring_pause(change.queues)):
            return [f"Celery's own workers ignore a pause, and consume on: {', '.join(nodes)}."]
        if change.action == "revoke" and change.state != "running":
            if not snapshot.online or not all(worker.is_ours for worker in snapshot.online):
                return [
                    "Celery's own workers hear of a revoke only if they are running now, "
                    "and can forget it when they restart."
                ]
        elif change.state == "parked" and not self._app.broker.admin.lists_tasks:
            return ["To find these, RabbitMQ delivers other parked tasks too. Those are put back."]
        return []

    def _pause_or_resume(self, change: Change) -> None:
        control = self._app.control
        for queue in change.queues:
            _advance(change)
            (control.pause if change.action == "pause" else control.resume)(queue)
            change.found = change.changed = change.changed + 1
        change.notes = self._warnings(change)

    def _revoke(self, change: Change) -> None:
        ids = [each for ids in change.targets.values() for each in ids.elements()]
        for first in range(0, len(ids), _REVOKE_BATCH):
            _advance(change)
            batch = ids[first : first + _REVOKE_BATCH]
            self._app.control.revoke(batch, terminate=change.state == "running")
            change.read = change.found = change.changed = first + len(batch)

    def _change_kept(self, change: Change) -> None:
        store, queues, done = self._sources.store(change.state), [*change.targets], kept.Retried()

        def is_chosen(entry: Kept) -> bool:
            return _is_target(change, entry.queue, entry.label.id)

        try:
            if change.action == "drop":
                kept.drop(store, queues, is_chosen)
            else:
                kept.retry(self._app, store, queues, is_chosen, done)
        finally:
            change.changed = change.found if change.action == "drop" else done.sent
            change.notes = _workflow_notes(done.workflows) if change.action == "retry" else []
            if done.expired:
                change.notes.append(
                    f"Left {done.expired:,} that have expired: no worker runs those."
                )

    def _change_queued(self, change: Change) -> None:
        def is_chosen(task: TaskMessage, delivery: Delivery) -> bool:
            if not change.targets[delivery.queue]:
                raise StopReview
            if (is_target := _is_target(change, delivery.queue, task.id)) and is_parked:
                self._sources.forget_parked(task.id)
            return is_target

        is_parked = change.state == "parked"
        for queue in list(change.targets):
            if change.action == "drop":
                places = {"ready": not is_parked, "parked": is_parked}
                change.changed += queued.delete(self._app, [queue], is_chosen, **places)
            else:
                change.changed += queued.run_now(self._app, [queue], is_chosen)


def _advance(change: Change) -> None:
    if change.should_stop:
        raise StopReview
    change.read += 1


def _is_target(change: Change, queue: str, target: str) -> bool:
    """Each target is found once."""
    _advance(change)
    left = change.targets[queue]
    if target not in left:
        return False
    left[target] -= 1
    if not left[target]:
        del left[target]
    change.found += 1
    return True


def _workflow_notes(parts: Counter[str]) -> list[str]:
    return [f"For {n:,} of them: {kept.WORKFLOW_NOTES[part]}" for part, n in sorted(parts.items())]
