"""Reading the tasks of each state, from the broker and from what workers have said.

Nothing here takes a message from a queue, so looking neither reorders nor redelivers one.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from celery_wire.admin import kept
from celery_wire.admin.tasks import summarise
from celery_wire.admin.workers import ask_workers
from celery_wire.brokers.base import Decision, KeptStore, StopReview
from celery_wire.client.app import App
from celery_wire.dashboard.cache import Cache, Recent
from celery_wire.dashboard.monitor import Monitor
from celery_wire.dashboard.rows import STATES, Query, Row, held_row
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.kept import Kept

V = TypeVar("V")

# A quarantine has no limit, so only this many of each queue's oldest messages are read.
MOST_QUARANTINED = 10_000
# What is costly to read is read again after this many seconds, or after a change.
_SLOW_REFRESH = 15
# The same for a quarantine or a list of parked tasks that has no more than a thousand.
_QUICK_REFRESH = 4
_MOST_PARKED = 100_000
# By state, the figure of a queue that counts such tasks on the broker.
_FIGURES = {"waiting": "ready"}


class Sources:
    """Any thread may use it."""

    def __init__(self, app: App, monitor: Monitor, timeout: float) -> None:
        self._app = app
        self._admin = app.broker.admin
        self._monitor = monitor
        self._timeout = timeout
        self._cache = Cache()
        self._changes = 0
        self._kept_rows: dict[str, dict[Hashable, Row]] = {}
        # By task id, the due times that workers have last listed, and those that no longer hold.
        self._due: Recent[str, float | None] = Recent(_MOST_PARKED)
        self._unparked: Recent[str, float | None] = Recent(_MOST_PARKED)

    def store(self, state: str) -> KeptStore:
        return self._admin.failed if state == "failed" else self._admin.quarantine

    def forget(self) -> None:
        """This process has changed something."""
        self._changes += 1
        self._monitor.poll_now()

    def forget_parked(self, task_id: str) -> None:
        """A worker goes on listing a task that it has parked, even after that has been removed."""
        if due := self._due.get(task_id):
            self._unparked.put(task_id, due)

    def shared(self, key: Hashable, read: Callable[[], V], is_costly: bool = False) -> V:
        """Call `read` at most once for each poll, or less often if it is costly."""
        age = time.monotonic() // _SLOW_REFRESH if is_costly else self._monitor.snapshot.time
        return self._cache.get(key, (self._changes, age), read)

    def counts(self) -> dict[str, int | None]:
        snapshot = self._monitor.snapshot
        elsewhere = {
            "waiting": len(snapshot.held("reserved")),
            "parked": len(snapshot.held("scheduled")),
            "failed": len(self._monitor.activity.failures()),
        }
        totals = {state: snapshot.total(_FIGURES.get(state, state)) for state in STATES}
        return {s: n if n is None else n + elsewhere.get(s, 0) for s, n in totals.items()}

    def on_broker(self, state: str, query: Query) -> dict[str, int]:
        """How many each of the query's queues has. Those with none are left out."""
        rows = [row for row in self._monitor.snapshot.queues if query.has_queue(row.queue)]
        return {r.queue: n for r in rows if (n := getattr(r, _FIGURES.get(state, state)))}

    def is_paged(self, state: str) -> bool:
        """Whether it has tasks beyond those of `listed`, which are read a page at a time."""
        return state in ("waiting", "parked") and self._admin.lists_tasks

    def listed(self, state: str) -> list[Row]:
        """The tasks that are few enough to be held in memory."""
        snapshot = self._monitor.snapshot
        if state == "running":
            rows = [held_row(state, task) for task in snapshot.held("active")]
            return sorted(rows, key=lambda row: row.time or 0)
        if state == "waiting":
            return [held_row(state, task) for task in snapshot.held("reserved")]
        if state == "parked":
            rows = [held_row(state, task) for task in snapshot.held("scheduled")]
            if not self._admin.lists_tasks and (counts := self.on_broker(state, Query())):
                rows += self._when_changed(state, counts, self._parked_by_workers)
            return sorted(rows, key=lambda row: row.time or 0)
        if state == "failed":
            return self.shared(state, lambda: self._kept(state, self._monitor.activity.failures()))
        counts = self.on_broker(state, Query())
        return self._when_changed(state, counts, lambda: self._kept(state, []))

    def paged(self, state: str, queue: str, skip: int = 0) -> Iterator[Row]:
        if state == "waiting":
            for position, delivery in enumerate(self._admin.ready(queue, skip), skip):
                yield self._row(state, delivery, position=position)
        else:
            for position, (due, delivery) in enumerate(self._admin.parked(queue, skip), skip):
                yield self._row(state, delivery, position=position, time=due)

    def visit(self, state: str, query: Query, on_row: Callable[[Row], None]) -> None:
        """Go through all that the query's queues have, until `on_row` raises StopReview."""

        def decide(delivery: Delivery) -> Decision:
            on_row(self._row(state, delivery))
            return Decision.KEEP

        for row in self.listed(state):
            on_row(row)
        for queue in self.on_broker(state, query) if self.is_paged(state) else ():
            if state == "waiting":  # A review keeps its place while workers take from the front.
                self._admin.review_ready(queue, decide)
            else:
                for row in self.paged(state, queue):
                    on_row(row)

    def revoked(self) -> set[str]:
        """The ids of the revokes that are on record."""

        def read() -> set[str]:
            return {
                each for revoke, _ in self._app.broker.revocations.read() for each in revoke.ids
            }

        return self.shared("revoked", read, is_costly=True)

    def _when_changed(self, key: str, counts: dict[str, int], read: Callable[[], V]) -> V:
        interval = _SLOW_REFRESH if sum(counts.values()) > 1000 else _QUICK_REFRESH
        return self._cache.get(key, (self._changes, time.monotonic() // interval, counts), read)

    def _parked_by_workers(self) -> list[Row]:
        workers = ask_workers(self._app.control, self._timeout, lists_parked=True).workers
        tasks = (t for w in workers if w.is_ours for t in w.tasks.get("scheduled", ()))
        listed = ((t.task_id, held_row("parked", t, is_on_broker=True)) for t in tasks)
        rows = {task_id: row for task_id, row in listed if self._unparked.get(task_id) != row.time}
        for task_id, row in rows.items():
            self._due.put(task_id, row.time)
        return list(rows.values())

    def _kept(self, state: str, others: list[Row]) -> list[Row]:
        """Newest first."""
        known = self._kept_rows.get(state, {})
        rows: dict[Hashable, Row] = {}

        def add(entry: Kept) -> None:
            key = entry.queue, entry.label.id
            rows[key] = known.get(key) or self._kept_row(state, entry)
            if state == "quarantined" and len(rows) >= most:
                raise StopReview

        for queue in self.on_broker(state, Query()):
            most = len(rows) + MOST_QUARANTINED
            with suppress(StopReview):
                kept.visit(self.store(state), [queue], add)
        self._kept_rows[state] = rows
        return sorted([*rows.values(), *others], key=lambda row: -(row.time or 0))

    def _kept_row(self, state: str, entry: Kept) -> Row:
        label = entry.label
        named = {name: text for name in ("task", "task_id") if (text := getattr(label, name))}
        return self._row(
            state,
            Delivery(entry.message, entry.queue),
            **named,
            actions=STATES[state],
            time=label.timestamp or None,
            worker=label.worker or None,
            entry=label.id,
            reason=label.reason,
            traceback=entry.traceback,
            message=entry.message if state == "failed" else None,
        )

    def _row(self, state: str, delivery: Delivery, **fields: Any) -> Row:
        task = summarise(delivery, self._app.limits)
        of_message: dict[str, Any] = {
            "actions": STATES[state] if task.task_id else (),
            "task_id": task.task_id,
            "task": task.task,
            "queue": task.queue,
            "args": task.args,
            "kwargs": task.kwargs,
            "time": task.sent_at,
        }
        return Row(state=state, summary=task, **of_message | fields)
