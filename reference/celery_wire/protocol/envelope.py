"""The JSON envelope in which Redis holds a message (spec chapter 5)."""

import base64
import binascii
from collections.abc import Container
from typing import Any

from msgspec import structs

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import (
    HEADER_DEPTH_LIMIT,
    HEADER_SIZE_LIMIT,
    Delivery,
    Message,
    other_properties,
)
from celery_wire.protocol.salvage import salvage_envelope
from celery_wire.protocol.text import brief, id_as_text

# Parsing takes time for each byte, and up to 100 bytes of memory for each JSON value.
_SMALL_BYTES = 2**21
_SMALL_VALUES = 4096
_LONGEST_HEADER = 2**16


def wrap(message: Message, exchange: str, routing_key: str, tag: str) -> bytes:
    properties: dict[str, Any] = {
        "delivery_tag": tag,
        "delivery_info": {"exchange": exchange, "routing_key": routing_key},
        "delivery_mode": 2 if message.persistent else 1,
        "priority": message.priority,
        "body_encoding": "base64",
    }
    properties |= {k: v for k, v in message.properties.items() if k not in properties}
    if message.correlation_id:
        properties["correlation_id"] = message.correlation_id
    if message.reply_to:
        properties["reply_to"] = message.reply_to
    return encoding.dumps(
        {
            # The tag comes first, where the claim script finds it at once.
            "properties": properties,
            "content-type": message.content_type,
            "content-encoding": message.content_encoding,
            "headers": message.headers,
            "body": base64.b64encode(message.body).decode(),
        }
    )


def unwrap(raw: bytes, queue: str, limits: Limits) -> Delivery:
    """Never raises: what cannot be read comes back as the delivery's `defect`."""
    try:
        envelope, defect = _parse(raw, limits), None
    except DecodeError as error:
        envelope, defect = salvage_envelope(raw), f"unreadable envelope: {error}"
    headers, properties = _object(envelope, "headers"), _object(envelope, "properties")
    delivery_info = _object(properties, "delivery_info")
    try:
        body = _body(envelope, properties)
    except DecodeError as error:
        body, defect = b"", defect or f"unreadable envelope: {error}"
    priority = properties.get("priority")
    correlation_id = id_as_text(properties.get("correlation_id"))
    message = Message(
        body,
        _text(envelope, "content-type"),
        _text(envelope, "content-encoding"),
        headers,
        correlation_id if isinstance(correlation_id, str) and correlation_id else None,
        _text(properties, "reply_to"),
        priority if isinstance(priority, int) else 0,
    )
    return Delivery(
        message,
        queue,
        _text(delivery_info, "exchange") or "",
        _text(delivery_info, "routing_key") or queue,
        redelivered=bool(delivery_info.get("redelivered") or headers.get("redelivered")),
        defect=defect,
        properties=other_properties(properties),
    )


def is_small(raw: bytes) -> bool:
    """Whether parsing it is sure to take little time and memory."""
    if len(raw) <= 2 * _SMALL_VALUES:
        return True
    return len(raw) <= _SMALL_BYTES and sum(map(raw.count, (b",", b"[", b"{"))) <= _SMALL_VALUES


def unwrap_headers(raw: bytes, queue: str, limits: Limits, wanted: Container[str]) -> Delivery:
    """Like `unwrap`, but the result is small: it has no body, and only the wanted headers."""
    delivery = unwrap(raw, queue, limits)
    headers = {
        name: value
        for name, value in delivery.message.headers.items()
        if name in wanted and len(repr(value)) <= _LONGEST_HEADER
    }
    message = structs.replace(delivery.message, body=b"", headers=headers)
    return structs.replace(delivery, message=message, properties=None)


def opened(delivery: Delivery, limits: Limits) -> Delivery:
    """The delivery with its whole message, if that was left in the envelope."""
    if delivery.envelope is None:
        return delivery
    whole = unwrap(delivery.envelope, delivery.queue, limits)
    return structs.replace(
        delivery, message=whole.message, envelope=None, properties=whole.properties
    )


def amend(raw: bytes, limits: Limits, headers: dict[str, Any], redelivered: bool = False) -> bytes:
    """The same envelope with more headers. One that cannot be read is left as it is."""
    try:
        envelope = _parse(raw, limits)
    except DecodeError:
        return raw
    if not isinstance(envelope.get("headers") or {}, dict):
        return raw
    envelope["headers"] = {**_object(envelope, "headers"), **headers}
    if redelivered:
        envelope["headers"]["redelivered"] = True
        _object(_object(envelope, "properties"), "delivery_info")["redelivered"] = True
    return encoding.dumps(envelope)


def _parse(raw: bytes, limits: Limits) -> dict[str, Any]:
    # Base64 makes a body a third longer, and the headers and properties need room too.
    room = limits.size * 4 // 3 + 2 * HEADER_SIZE_LIMIT
    if len(raw) > room:
        raise DecodeError(f"it is too large for a body within the limit of {limits.size} bytes")
    envelope = encoding.loads(raw, "json", Limits(size=room, depth=HEADER_DEPTH_LIMIT + 1))
    if not isinstance(envelope, dict):
        raise DecodeError(f"not a JSON object: {brief(envelope, 80)}")
    return envelope


def _body(envelope: dict[str, Any], properties: dict[str, Any]) -> bytes:
    body = envelope.get("body")
    if not isinstance(body, str):
        raise DecodeError(f"`body` must be a string, not {brief(body, 80)}")
    if not isinstance(envelope.get("headers") or {}, dict):
        raise DecodeError(f"`headers` must be an object, not {brief(envelope['headers'], 80)}")
    if properties.get("body_encoding") != "base64":
        return body.encode(errors="surrogatepass")
    try:
        return binascii.a2b_base64(body)
    except ValueError as error:
        raise DecodeError(f"`body` is not base64: {error}") from None


def _object(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _text(parent: dict[str, Any], key: str) -> str | None:
    value = parent.get(key)
    return value if isinstance(value, str) and value else None
