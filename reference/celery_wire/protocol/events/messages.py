"""Writing and reading events (spec chapter 10)."""

from collections.abc import Sequence
from typing import Any

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import shorten
from celery_wire.protocol.times import format_time

HEARTBEAT_INTERVAL = 2.0

# Events are open-ended: workers and applications add types and fields.
Event = dict[str, Any]


class Clock:
    """A Lamport clock, which orders the events of one process (EVENT-003)."""

    def __init__(self) -> None:
        self.value = 0

    def tick(self) -> int:
        self.value += 1
        return self.value

    def witness(self, other: object) -> None:
        """Move past the clock value that another process has sent."""
        # A value too large for an AMQP header would break every later reply.
        if isinstance(other, int) and other < 2**53:
            self.value = max(self.value, other) + 1


def make_event(kind: str, hostname: str, pid: int, clock: int, now: float, **fields: Any) -> Event:
    """An event with the fields that every type has (EVENT-002).

    It has no `utcoffset`, by which Celery's monitor would shift the timestamp (EVENT-028).
    """
    return {
        "type": kind,
        "hostname": hostname,
        "pid": pid,
        "clock": clock,
        "timestamp": now,
        **fields,
    }


def task_fields(task: TaskMessage) -> dict[str, Any]:
    """The fields that describe a task in task-sent and task-received (EVENT-005, EVENT-011)."""
    return {
        "uuid": task.id,
        "name": task.shadow or task.name,
        "args": shorten(task.shown_args),
        "kwargs": shorten(task.shown_kwargs),
        "retries": task.retries,
        "eta": format_time(task.eta),
        "expires": format_time(task.expires),
        "root_id": task.root_id or task.id,
        "parent_id": task.parent_id,
    }


def event_exchange(name: str) -> Exchange:
    return Exchange(name, "topic")


def write_event(event: Event, limits: Limits | None = None) -> tuple[str, Message]:
    """The routing key and the message for a single event (EVENT-001)."""
    return event["type"].replace("-", "."), _message(event, event["hostname"], limits)


def write_batch(events: Sequence[Event]) -> tuple[str, Message]:
    """The routing key and the message for a batch of task events (EVENT-001)."""
    return "task.multi", _message(events, events[0]["hostname"])


def _message(body: Any, hostname: str, limits: Limits | None = None) -> Message:
    return encoding.encode(body, headers={"hostname": hostname}, limits=limits, persistent=False)


def read_events(message: Message, limits: Limits) -> list[Event]:
    """The events in a message, single or batched (EVENT-019). Anything else is left out."""
    try:
        body = encoding.decode(message, limits)
    except DecodeError:
        return []
    return [
        event
        for event in (body if isinstance(body, list) else [body])
        if isinstance(event, dict) and isinstance(event.get("type"), str)
    ]
