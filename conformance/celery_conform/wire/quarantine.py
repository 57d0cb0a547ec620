"""Reads the messages in a queue's quarantine, on either broker."""

import base64
import json
import struct
from dataclasses import dataclass
from typing import Any

import pika
from pika.exceptions import AMQPError

from celery_conform.wire import RedisWire, Wire
from celery_conform.wire.messages import Fields, Message

LABEL_HEADER = "celery-wire-quarantine"
# In a content header, the properties follow a class, a weight and the size of the body.
PROPERTIES_OFFSET = 12


@dataclass
class QuarantinedMessage:
    """A message that a worker quarantined, and the label that says why."""

    label: Any
    original: bytes
    headers: Fields | None = None
    """On RabbitMQ, where they are not part of `original`."""


def read_quarantine(wire: Wire, queue: str) -> list[QuarantinedMessage]:
    """What has been added since the last call, at least."""
    name = f"celery-wire.quarantine.{queue}"
    if isinstance(wire, RedisWire):
        return _take_from_redis(wire, name)
    # The spec allows a classic queue as well as the stream.
    of_version_1 = [
        QuarantinedMessage(each.headers[LABEL_HEADER], each.body, each.headers)
        for each in iter(lambda: wire.take(name), None)
    ]
    records = wire.read_stream(f"celery-wire.quarantined.{queue}")
    return of_version_1 + [_read_entry(each) for each in records if LABEL_HEADER in each.headers]


def _read_entry(record: Message) -> QuarantinedMessage:
    try:
        label = json.loads(record.headers[LABEL_HEADER])
        size = int(label.get("content_header_size", 0))
        content_header = record.body[:size] or base64.b64decode(label["content_header"])
        properties = pika.BasicProperties()
        properties.decode(content_header[PROPERTIES_OFFSET:])
    except (ValueError, TypeError, KeyError, AttributeError, struct.error, AMQPError) as error:
        raise AssertionError(
            f"a label in JSON that gives the original content header, but: {error!r}"
        ) from None
    return QuarantinedMessage(label, record.body[size:], Fields(properties.headers or {}))


def _take_from_redis(wire: RedisWire, name: str) -> list[QuarantinedMessage]:
    kept = []
    for id, fields in wire.client.xrange(wire.prefix + name):
        wire.client.xdel(wire.prefix + name, id)
        original = fields.pop(b"original", b"")
        label = {key.decode(): value.decode(errors="replace") for key, value in fields.items()}
        wire.traffic.append(f"in the stream {name!r}: {label} {original!r}")
        kept.append(QuarantinedMessage(label, original))
    return kept
