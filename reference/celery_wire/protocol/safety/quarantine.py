"""What is kept beside a message that could not be run."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from celery_wire.protocol.message import Message


class Label(Struct, frozen=True):
    """Every field is text, so that both brokers store it as it is."""

    id: str
    reason: str
    time: str
    worker: str
    task_id: str = ""
    task: str = ""


class Quarantined(Struct, frozen=True):
    label: Label
    queue: str
    # On Redis the whole list entry, and on RabbitMQ the body.
    original: bytes
    # As much of it as can be read.
    message: Message


def write_label(label: Label) -> dict[str, str]:
    return {"version": "1", **structs.asdict(label)}


def read_label(fields: Mapping[str, Any], fallback_id: str) -> Label:
    """Lenient, so that a message which someone put here by hand can still be dealt with."""
    texts = {name: str(fields.get(name, "")) for name in Label.__struct_fields__}
    return Label(**texts | {"id": texts["id"] or fallback_id})
