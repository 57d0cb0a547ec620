"""What events tell: workers' heartbeats, and the failures and waits of Celery's own workers.

It does no I/O and reads no clock. Anyone can send an event, so no field is taken on trust.
"""

import threading
from collections import deque

from msgspec import Struct

from celery_wire.dashboard.cache import Recent
from celery_wire.dashboard.history import History
from celery_wire.dashboard.rows import Row, read_time
from celery_wire.protocol.events.messages import Event
from celery_wire.protocol.events.monitor_state import State, WorkerState
from celery_wire.protocol.text import shorten, shorten_middle

MOST_FAILURES = 1000
_MOST_TASKS = 20_000
_MOST_WORKERS = 5000
# A worker that starts tasks and sends no task event for this many seconds has turned them off.
_QUIET = 30


class _Task(Struct, frozen=True):
    name: str | None = None
    args: str | None = None
    kwargs: str | None = None
    queue: str | None = None
    waits_since: float | None = None


class Activity:
    """Any thread may use it."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._state = State(max_workers=_MOST_WORKERS)
        # By name and process id, since two workers can have one name.
        self._heartbeats: Recent[tuple[str, float | None], Event] = Recent(_MOST_WORKERS)
        self._last_task_event: Recent[str, float | None] = Recent(_MOST_WORKERS)
        self._tasks: Recent[str, _Task] = Recent(_MOST_TASKS)
        self._failures: deque[Row] = deque(maxlen=MOST_FAILURES)
        self._lock = threading.Lock()

    def add(self, event: Event) -> None:
        """Take an event from a Receiver."""
        kind, node = event["type"], str(event.get("hostname"))
        with self._lock:
            if kind.startswith("worker-"):
                self._state.event(event)
                self._add_heartbeat(node, event)
            elif (task_id := _text(event, "uuid")) and not self._keeps_failures(node):
                self._add_task_event(node, task_id, event)

    def workers(self) -> dict[str, WorkerState]:
        with self._lock:
            return dict(self._state.workers)

    def reports_failures(self, node: str) -> bool:
        with self._lock:
            return self._keeps_failures(node) or bool(self._last_task_event.get(node))

    def failures(self) -> list[Row]:
        """Those of workers that keep none on the broker."""
        with self._lock:
            return [row for row in self._failures if not self._keeps_failures(row.worker or "")]

    def _keeps_failures(self, node: str) -> bool:
        """Such a worker's heartbeats count its failures too, and give its waits."""
        worker = self._state.workers.get(node)
        return worker is not None and "failed" in worker.latest

    def _add_heartbeat(self, node: str, event: Event) -> None:
        key, now = (node, figure(event, "pid")), event["local_received"]
        before = self._heartbeats.get(key)
        self._heartbeats.put(key, event)
        if (wait := figure(event, "longest_wait")) is not None:
            self._history.waited(now, wait)
        if before:
            started, failed = (_growth(before, event, name) for name in ("processed", "failed"))
            self._history.count(before["local_received"], now, started, failed)
            if started and (self._last_task_event.get(node) or 0) < now - _QUIET:
                self._last_task_event.put(node, None)

    def _add_task_event(self, node: str, task_id: str, event: Event) -> None:
        kind, now, moment = event["type"], event["local_received"], figure(event, "timestamp")
        task = self._tasks.get(task_id) or _Task()
        if kind != "task-sent":
            self._last_task_event.put(node, now)
        if kind in ("task-sent", "task-received"):
            since = task.waits_since or (moment and max(moment, read_time(event.get("eta")) or 0))
            name, args, kwargs, queue = (_text(event, n) for n in _Task.__struct_fields__[:4])
            self._tasks.put(task_id, _Task(name, args, kwargs, queue or task.queue, since))
        elif kind == "task-started" and task.waits_since and moment:
            self._history.waited(now, max(moment - task.waits_since, 0))
        elif kind == "task-failed":
            self._history.count(now, now, failed=1)
            self._failures.append(_failure(node, task_id, task, event))
        elif kind == "task-retried":  # Its next wait starts anew.
            self._tasks.put(task_id, _Task(task.name, task.args, task.kwargs, task.queue))


def figure(event: Event, name: str) -> float | None:
    value = event.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 2**53 else None


def _growth(before: Event, after: Event, name: str) -> float:
    """A count that has fallen is that of a worker that has restarted with its old process id."""
    old, new = figure(before, name), figure(after, name)
    if old is None or new is None:
        return 0
    return new - old if new >= old else new


def _text(event: Event, name: str) -> str | None:
    value = event.get(name)
    return shorten(value) if isinstance(value, str) else None


def _failure(node: str, task_id: str, task: _Task, event: Event) -> Row:
    return Row(
        state="failed",
        actions=(),
        task_id=task_id,
        task=task.name,
        queue=task.queue,
        args=task.args,
        kwargs=task.kwargs,
        time=event["local_received"],
        worker=node,
        reason=_text(event, "exception") or "",
        traceback=shorten_middle(str(event.get("traceback") or ""), 2**15),
    )
