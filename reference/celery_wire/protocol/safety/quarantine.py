"""The label that is stored with a quarantined message (spec chapter 11, SAFE-019)."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from celery_wire.protocol.message import Message


class Label(Struct, frozen=True):
    """Why, when and by whom a message was quarantined. All fields are text, on both brokers."""

    id: str
    reason: str
    time: str
    worker: str
    task_id: str = ""
    task: str = ""


class Quarantined(Struct, frozen=True):
    """A message in quarantine, with its label and the queue that it came from."""

    label: Label
    queue: str
    # On Redis the whole list entry, and on RabbitMQ the body.
    original: bytes
    # The parts of the original that could be read.
    message: Message


def write_label(label: Label) -> dict[str, str]:
    return {"version": "1", **structs.asdict(label)}


def read_label(fields: Mapping[str, Any], fallback_id: str) -> Label:
    """Accepts missing fields, so that a message that was put here by hand can be managed too."""
    texts = {name: str(fields.get(name, "")) for name in Label.__struct_fields__}
    return Label(**texts | {"id": texts["id"] or fallback_id})
