"""Messages that are kept for an operator: quarantined ones (SAFE-019), and failed tasks."""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs

from celery_wire.protocol.headers import SEEN_HEADER, START_AT_HEADER
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.text import printable, shorten, shorten_middle

# Bytes of a traceback, as JSON. On RabbitMQ it has to fit into one frame with the rest of a label.
_LONGEST_TRACEBACK = 2**15
# They describe one delivery, and a task that is retried gets a new one.
_HEADERS_OF_DELIVERY = ("redelivered", SEEN_HEADER, START_AT_HEADER)


class Label(Struct, frozen=True):
    """Why, when and by whom a message was kept. All fields are text, on both brokers."""

    id: str
    reason: str
    time: str
    worker: str
    task_id: str = ""
    task: str = ""

    @classmethod
    def new(
        cls, reason: str, now: float, worker: str, task_id: str = "", task: str = ""
    ) -> "Label":
        reason, task_id, task = (printable(shorten(text, 500)) for text in (reason, task_id, task))
        time = datetime.fromtimestamp(now, UTC).isoformat()
        return cls(uuid.uuid4().hex[:12], reason, time, worker, task_id, task)

    @property
    def timestamp(self) -> float:
        """0 for a label that was written by hand, and has no time."""
        with suppress(ValueError):
            return datetime.fromisoformat(self.time).timestamp()
        return 0.0


class Kept(Struct, frozen=True):
    """A quarantined message or a failed task, with its label and the queue that it came from."""

    label: Label
    queue: str
    # On Redis the whole list entry, and on RabbitMQ the body.
    original: bytes
    # The parts of the original that could be read.
    message: Message
    traceback: str = ""


class Retention(Struct, frozen=True):
    """How long, how many and how many bytes of one queue's failed tasks are kept."""

    seconds: float
    count: int
    bytes: int


class Failure(Struct, frozen=True):
    """A failed task on its way to the broker."""

    delivery: Delivery
    label: Label
    traceback: str

    @property
    def message(self) -> Message:
        """As it will be sent again."""
        message = self.delivery.message
        headers = {k: v for k, v in message.headers.items() if k not in _HEADERS_OF_DELIVERY}
        return structs.replace(message, headers=headers, properties=self.delivery.properties or {})

    def fields(self, retention: Retention) -> dict[str, str]:
        """It carries its limits, since a reader may not have the worker's settings."""
        traceback = self.traceback
        while len(json.dumps(traceback)) > _LONGEST_TRACEBACK:
            traceback = shorten_middle(traceback, len(traceback) * 3 // 4)
        return write_label(self.label) | {
            "traceback": traceback.encode(errors="replace").decode(),
            "expires": repr(self.label.timestamp + retention.seconds),
            "max_count": str(retention.count),
            "max_bytes": str(retention.bytes),
        }


def write_label(label: Label) -> dict[str, str]:
    return {"version": "1", **structs.asdict(label)}


def read_label(fields: Mapping[str, Any], fallback_id: str) -> Label:
    """Accepts missing fields, so that a message that was put here by hand can be managed too."""
    texts = {name: str(fields.get(name, "")) for name in Label.__struct_fields__}
    return Label(**texts | {"id": texts["id"] or fallback_id})


def read_limit(fields: Mapping[str, Any], name: str) -> float:
    """A failed task's `expires`, `max_count` or `max_bytes`. Infinite if it has none."""
    with suppress(KeyError, TypeError, ValueError):
        return float(fields[name])
    return float("inf")
