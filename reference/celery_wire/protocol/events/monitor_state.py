"""The state of tasks and workers that a monitor builds from events.

It depends only on which events have arrived, not on their order (EVENT-021) or on how often each
arrived (EVENT-022).
"""

import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

from celery_wire.protocol.events.messages import HEARTBEAT_INTERVAL, Event

_STATES = {
    "task-sent": "PENDING",
    "task-received": "RECEIVED",
    "task-started": "STARTED",
    "task-retried": "RETRY",
    "task-rejected": "REJECTED",
    "task-revoked": "REVOKED",
    "task-failed": "FAILURE",
    "task-succeeded": "SUCCESS",
}
_STAGE = {kind: stage for stage, kind in enumerate(_STATES)}
_FINAL = ("task-succeeded", "task-failed", "task-revoked")
# The events kept for each task. Without a limit, a task that is retried for ever would gain events
# from ever more processes.
_EVENTS_KEPT = 32


def _number(event: Event, name: str, default: float = 0) -> float:
    value = event.get(name)
    return value if isinstance(value, int | float) and abs(value) < 2**63 else default


def _sender(event: Event) -> tuple[str, float]:
    return str(event.get("hostname")), _number(event, "pid")


def _by_clock(event: Event) -> tuple[float, float, int]:
    """One process's events are ordered by its logical clock."""
    return _number(event, "clock"), _number(event, "timestamp"), _STAGE.get(event["type"], 0)


def _by_time(event: Event) -> tuple[float, int, tuple[str, float]]:
    """Logical clocks of different processes cannot be compared, so only the time is left."""
    return _number(event, "timestamp"), _STAGE.get(event["type"], 0), _sender(event)


def _latest(events: list[Event]) -> Event:
    each = {_sender(event): event for event in sorted(events, key=_by_clock)}
    return max(each.values(), key=_by_time)


@dataclass(frozen=True, slots=True)
class TaskState:
    """What the events say about one task."""

    uuid: str
    state: str
    timestamp: float
    worker: str | None = None
    name: str | None = None
    args: str | None = None
    kwargs: str | None = None
    retries: int | None = None
    eta: str | None = None
    root_id: str | None = None
    parent_id: str | None = None
    result: str | None = None
    runtime: float | None = None
    exception: str | None = None
    traceback: str | None = None
    # The latest event of each type from each process.
    events: tuple[Event, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class WorkerState:
    """What the latest event of a worker says about it."""

    hostname: str
    # When the latest event arrived, by the monitor's clock. The worker's clock can be wrong.
    received_at: float = field(compare=False)
    latest: Event

    def status(self, now: float) -> str:
        """ "online", "offline" (EVENT-023), or "lost" when its heartbeats stop (EVENT-024)."""
        if self.latest["type"] == "worker-offline":
            return "offline"
        timeout = 2 * _number(self.latest, "freq", HEARTBEAT_INTERVAL)
        return "lost" if now - self.received_at > timeout else "online"


class State:
    """The tasks and workers that a monitor knows.

    Beyond its limits, it drops those that were updated least recently.
    """

    def __init__(self, max_tasks: int = 10_000, max_workers: int = 5_000) -> None:
        self.tasks: OrderedDict[str, TaskState] = OrderedDict()
        self.workers: OrderedDict[str, WorkerState] = OrderedDict()
        self._max_tasks = max_tasks
        self._max_workers = max_workers

    def event(self, event: Event) -> None:
        """Apply an event from a Receiver. One of an unknown type is ignored (EVENT-020)."""
        kind, uuid, hostname = event.get("type"), event.get("uuid"), event.get("hostname")
        if not isinstance(kind, str):
            return
        if kind in _STATES and isinstance(uuid, str):
            known = self.tasks[uuid].events if uuid in self.tasks else ()
            _put(self.tasks, uuid, _task_state(uuid, [*known, event]), self._max_tasks)
        elif kind in ("worker-online", "worker-heartbeat", "worker-offline") and hostname:
            self._worker_event(str(hostname), event)

    def copy(self) -> "State":
        """A snapshot, which later events leave as it is."""
        snapshot = State(self._max_tasks, self._max_workers)
        snapshot.tasks, snapshot.workers = self.tasks.copy(), self.workers.copy()
        return snapshot

    def _worker_event(self, hostname: str, event: Event) -> None:
        received_at = _number(event, "local_received", _number(event, "timestamp", -math.inf))
        event = {name: value for name, value in event.items() if name != "local_received"}
        if known := self.workers.get(hostname):
            # The time is compared first: a restarted worker can have its old name and pid, but its
            # logical clock starts again.
            age = (_number(event, "timestamp"), _number(event, "clock"))
            if age <= (_number(known.latest, "timestamp"), _number(known.latest, "clock")):
                return
        _put(self.workers, hostname, WorkerState(hostname, received_at, event), self._max_workers)


def _put(table: OrderedDict[str, Any], key: str, value: Any, limit: int) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > limit:
        table.popitem(last=False)


def _task_state(uuid: str, events: list[Event]) -> TaskState:
    distinct = {(event["type"], _sender(event)): event for event in sorted(events, key=_by_clock)}
    events = sorted(distinct.values(), key=lambda e: (e["type"] in _FINAL, _by_time(e)))
    events = events[-_EVENTS_KEPT:]

    def latest_of(*kinds: str) -> Event:
        matching = [event for event in events if event["type"] in kinds]
        return _latest(matching) if matching else {}

    # A final state is never undone, and a worker's event outranks the producer's task-sent.
    finals = filter(None, map(latest_of, _FINAL))
    deciding = next(finals, None) or latest_of(*_STATES.keys() - {"task-sent"}) or events[-1]
    description = latest_of("task-received") or latest_of("task-sent")
    described = ("name", "args", "kwargs", "retries", "eta", "root_id", "parent_id")
    state = TaskState(
        uuid,
        _STATES[deciding["type"]],
        _number(deciding, "timestamp"),
        None if deciding["type"] == "task-sent" else deciding.get("hostname"),
        events=tuple(events),
    )
    fields: dict[str, Any] = {name: description.get(name) for name in described}
    fields |= {name: deciding.get(name) for name in ("result", "runtime", "exception", "traceback")}
    return replace(state, **fields)
