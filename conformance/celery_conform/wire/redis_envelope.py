"""Converts between a message and the JSON envelope that carries it on Redis."""

import base64

from celery_conform.wire.messages import ABSENT, Fields, Message, new_id, present, read_json


def wrap(message: Message, queue: str) -> Fields:
    delivery_info = {
        "exchange": message.exchange or "",
        "routing_key": message.routing_key or queue,
    }
    usual = {"delivery_info": delivery_info, "delivery_tag": new_id(), "body_encoding": "base64"}
    return present(
        {
            "body": base64.b64encode(message.body).decode(),
            "content-type": message.content_type or ABSENT,
            "content-encoding": message.content_encoding or ABSENT,
            "headers": message.headers,
            "properties": present(usual | message.properties),
        }
    )


def unwrap(entry: bytes) -> Message:
    """Parses as leniently as a worker must, so that a defect fails only the case that checks it."""
    envelope = read_json(entry)
    try:
        properties = Fields(envelope["properties"])
        delivery_info = properties.get("delivery_info") or {}
        body = envelope["body"].encode()
        return Message(
            base64.b64decode(body) if properties.get("body_encoding") == "base64" else body,
            Fields(envelope.get("headers") or {}),
            properties,
            envelope.get("content-type"),
            envelope.get("content-encoding"),
            delivery_info.get("exchange"),
            delivery_info.get("routing_key"),
            envelope,
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise AssertionError(f"an envelope, but this one cannot be opened: {error}") from None
