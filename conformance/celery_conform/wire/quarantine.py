"""Reads the messages in a queue's quarantine, on either broker."""

from dataclasses import dataclass
from typing import Any

from celery_conform.wire import RedisWire, Wire
from celery_conform.wire.messages import Fields

LABEL_HEADER = "celery-wire-quarantine"


@dataclass
class QuarantinedMessage:
    """A message that a worker quarantined, and the label that says why."""

    label: Any
    original: bytes
    headers: Fields | None = None
    """On RabbitMQ, where they are not part of `original`."""


def take_quarantined(wire: Wire, queue: str) -> list[QuarantinedMessage]:
    name = f"celery-wire.quarantine.{queue}"
    if not isinstance(wire, RedisWire):
        messages = iter(lambda: wire.take(name), None)
        return [
            QuarantinedMessage(each.headers[LABEL_HEADER], each.body, each.headers)
            for each in messages
        ]
    kept = []
    for id, fields in wire.client.xrange(wire.prefix + name):
        wire.client.xdel(wire.prefix + name, id)
        original = fields.pop(b"original", b"")
        label = {key.decode(): value.decode(errors="replace") for key, value in fields.items()}
        wire.traffic.append(f"in the stream {name!r}: {label} {original!r}")
        kept.append(QuarantinedMessage(label, original))
    return kept
