"""Between our messages and py-amqp's."""

import struct
from dataclasses import dataclass
from typing import Any

import amqp

from celery_wire.brokers.rabbitmq.frames import read_properties
from celery_wire.errors import EncodeError
from celery_wire.protocol.headers import CUT_OFF_HEADER, RECORD_HEADER
from celery_wire.protocol.message import Message

# RabbitMQ's default frame size, less the framing. Properties must fit into one frame.
PROPERTIES_LIMIT = 131072 - 20


@dataclass(slots=True)
class Incoming:
    """A message as a consumer receives it. Its properties are decoded when they are first used."""

    consumer_tag: str
    tag: int
    redelivered: bool
    exchange: str
    routing_key: str
    # The payload of its content header frame.
    content_header: bytes
    body: bytes
    _decoded: tuple[dict[str, Any], str | None] | None = None

    @property
    def properties(self) -> dict[str, Any]:
        return (self._decoded or self._decode())[0]

    @property
    def defect(self) -> str | None:
        """Why the properties cannot be read."""
        return (self._decoded or self._decode())[1]

    def add_headers(self, headers: dict[str, Any]) -> None:
        """They reach copies that are made from `properties`, and not `content_header`."""
        known = self.properties.get("application_headers") or {}
        self.properties["application_headers"] = known | headers

    def _decode(self) -> tuple[dict[str, Any], str | None]:
        self._decoded = read_properties(self.content_header)
        return self._decoded


class Outgoing(amqp.Message):  # type: ignore[misc]
    """A message whose properties are already bytes, so that a bad one fails before it is sent."""

    def __init__(self, body: bytes, properties: bytes) -> None:
        super().__init__(body)
        self.written = properties

    def _serialize_properties(self) -> bytes:
        return self.written

    @classmethod
    def of(cls, body: bytes, properties: dict[str, Any]) -> "Outgoing":
        try:
            written = amqp.Message(**properties)._serialize_properties()
        except (amqp.FrameSyntaxError, struct.error, ValueError, TypeError, RecursionError) as e:
            raise EncodeError(f"the headers or properties cannot be written as AMQP: {e}") from None
        if len(written) > PROPERTIES_LIMIT:
            raise EncodeError(f"the headers take {len(written)} bytes: AMQP allows about 131,000")
        return cls(body, written)


def to_amqp(message: Message) -> Outgoing:
    properties = {
        **message.properties,
        "content_type": message.content_type,
        "content_encoding": message.content_encoding,
        "application_headers": message.headers,
        "delivery_mode": 2 if message.persistent else 1,
        "priority": message.priority,
        "correlation_id": message.correlation_id,
        "reply_to": message.reply_to,
    }
    return Outgoing.of(message.body, properties)


def from_amqp(message: Any) -> Message:
    properties = message.properties
    return Message(
        message.body or b"",
        properties.get("content_type"),
        properties.get("content_encoding"),
        properties.get("application_headers") or {},
        properties.get("correlation_id") or None,
        properties.get("reply_to") or None,
        properties.get("priority") or 0,
    )


def copied_properties(message: Any, headers: dict[str, Any]) -> dict[str, Any]:
    """The properties for a durable copy of a delivery, which goes to one queue and stays."""
    kept = {
        name: value
        for name, value in (message.properties.get("application_headers") or {}).items()
        # RabbitMQ drops a message that is dead-lettered twice from a queue, and routes by CC.
        if name not in ("CC", "x-delivery-count", RECORD_HEADER, CUT_OFF_HEADER)
        and not str(name).startswith(("x-death", "x-first-death", "x-last-death"))
    }
    return {
        **message.properties,
        "application_headers": {**kept, **headers},
        "delivery_mode": 2,
        "expiration": None,
        # RabbitMQ refuses a user_id other than the publisher's own.
        "user_id": None,
    }
