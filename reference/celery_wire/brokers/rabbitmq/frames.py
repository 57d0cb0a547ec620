"""AMQP 0-9-1 frames, to and from bytes. py-amqp encodes their fields. No I/O."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import amqp
from amqp import spec
from amqp.serialization import dumps

from celery_wire.brokers.rabbitmq.properties import decode_properties
from celery_wire.errors import DecodeError
from celery_wire.protocol.encoding import check_depth
from celery_wire.protocol.message import HEADER_DEPTH_LIMIT

METHOD, CONTENT_HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
# A content header starts with a class, a weight and the body's size. Its properties follow.
CONTENT_HEADER_START = struct.Struct(">HHQ")
PROPERTIES_OFFSET = CONTENT_HEADER_START.size
METHOD_START = struct.Struct(">HH")
# RabbitMQ passes on headers that Python cannot hold, such as a date in the year 10000.
UNREADABLE_PROPERTIES = (
    ValueError,
    ArithmeticError,
    RecursionError,
    OSError,
    amqp.FrameSyntaxError,
)

_START = struct.Struct(">BHI")
_ACK = struct.Struct(">HHQB")
_END = b"\xce"
_BASIC_CLASS = 60

# A class id and a method id.
Method = tuple[int, int]


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return b"".join((_START.pack(kind, channel, len(payload)), payload, _END))


def method_frame(channel: int, method: Method, layout: str, arguments: Sequence[Any]) -> bytes:
    """`layout` has one of py-amqp's letters for the type of each argument."""
    return frame(METHOD, channel, METHOD_START.pack(*method) + dumps(layout, arguments))


def ack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return frame(METHOD, channel, _ACK.pack(*spec.Basic.Ack, tag, multiple))


@lru_cache(256)
def publish_frame(channel: int, exchange: str, routing_key: str, mandatory: bool) -> bytes:
    arguments = 0, exchange, routing_key, mandatory, False
    return method_frame(channel, spec.Basic.Publish, "Bssbb", arguments)


def content_frames(channel: int, properties: bytes, body: bytes, frame_max: int) -> Iterator[bytes]:
    start = CONTENT_HEADER_START.pack(_BASIC_CLASS, 0, len(body))
    yield frame(CONTENT_HEADER, channel, start + properties)
    room = frame_max - _START.size - len(_END)
    for offset in range(0, len(body), room):
        yield frame(BODY, channel, body[offset : offset + room])


def take_frames(buffer: bytearray) -> list[tuple[int, int, bytes]]:
    """Remove the whole frames from the buffer. Each is a kind, a channel and a payload."""
    frames, start, data = [], 0, bytes(buffer)
    while len(data) - start >= _START.size:
        kind, channel, size = _START.unpack_from(data, start)
        if kind not in (METHOD, CONTENT_HEADER, BODY, HEARTBEAT):
            raise ConnectionResetError("the server does not speak AMQP 0-9-1 on this port")
        payload = start + _START.size
        if len(data) <= payload + size:
            break
        frames.append((kind, channel, data[payload : payload + size]))
        start = payload + size + len(_END)
    del buffer[:start]
    return frames


def read_delivery(payload: bytes) -> tuple[str, int, bool, str, str]:
    """The consumer tag, delivery tag, redelivered flag, exchange and key of a `basic.deliver`."""
    consumer_tag, offset = _short_string(payload, METHOD_START.size)
    tag, redelivered = struct.unpack_from(">QB", payload, offset)
    exchange, offset = _short_string(payload, offset + 9)
    return consumer_tag, tag, bool(redelivered), exchange, _short_string(payload, offset)[0]


def read_properties(content_header: bytes) -> tuple[dict[str, Any], str | None]:
    """The properties, and what is wrong with them, if anything (AMQP-010)."""
    try:
        properties = decode_properties(content_header, PROPERTIES_OFFSET)
    except UNREADABLE_PROPERTIES as error:
        return {}, f"unreadable AMQP properties: {error}"
    try:
        # Each level of a header takes five bytes at least.
        if len(content_header) > 5 * HEADER_DEPTH_LIMIT:
            check_depth(properties.get("application_headers"), HEADER_DEPTH_LIMIT)
    except DecodeError as error:
        return properties, f"unreadable headers: {error}"
    return properties, None


def _short_string(payload: bytes, offset: int) -> tuple[str, int]:
    end = offset + 1 + payload[offset]
    return payload[offset + 1 : end].decode(errors="replace"), end
