"""Reading and writing bodies with the app's own serializers. Only child processes call this."""

from typing import Any

from kombu import compression, serialization
from kombu.exceptions import SerializerNotInstalled
from kombu.utils import json as kombu_json
from msgspec import structs

from celery_wire.errors import ConfigurationError, ContentDisallowed, DecodeError, EncodeError
from celery_wire.protocol import encoding, envelope
from celery_wire.protocol.control.requests import request_limits
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.text import brief


def accepted_content_types(celery: Any) -> set[str]:
    try:
        return set(serialization.prepare_accept_content(celery.conf.accept_content))
    except SerializerNotInstalled as error:
        raise ConfigurationError(f"accept_content: {error}") from None


def decode(message: Message, limits: Limits) -> Any:
    """A Decoder. It uses ours, which has limits, wherever the app has left kombu's in place."""
    content_type = message.content_type
    is_foreign = content_type in limits.foreign
    ours = None if is_foreign else encoding.accepted_serializer(message, limits)
    body = _decompressed(message, limits)
    if ours and _is_kombus(serialization.registry._decoders.get(content_type)):
        return encoding.loads(body, ours, limits)
    if len(body) > limits.size:
        raise DecodeError(f"the body is larger than the limit of {limits.size} bytes")
    try:
        return serialization.loads(body, content_type, message.content_encoding, [content_type])
    except Exception as error:
        raise DecodeError(f"not valid {content_type}: {brief(error, 200)}") from None


def command_as_json(delivery: Delivery, limits: Limits) -> Delivery:
    message = envelope.opened(delivery, request_limits(limits)).message
    request = decode(message, request_limits(limits))
    # Celery's `hello` and `revoke` can hold sets.
    if isinstance(request, dict) and isinstance(arguments := request.get("arguments"), dict):
        request["arguments"] = {k: [*v] if isinstance(v, set) else v for k, v in arguments.items()}
    return Delivery(encoding.encode(request), delivery.queue)


def command_from_json(message: Message, content_type: str) -> Message:
    value = encoding.loads(message.body, "json", Limits())
    try:
        name = serialization.registry.type_to_name[content_type]
        _, text_encoding, body = serialization.dumps(value, name)
    except Exception as error:
        raise EncodeError(f"cannot be written as {content_type}: {brief(error)}") from None
    body = body.encode(text_encoding) if isinstance(body, str) else body
    return structs.replace(
        message, body=body, content_type=content_type, content_encoding=text_encoding
    )


def _decompressed(message: Message, limits: Limits) -> bytes:
    name = message.headers.get("compression")
    if not isinstance(name, str) or name in encoding.COMPRESSIONS:
        return encoding.decompressed_body(message, limits)
    try:
        return bytes(compression.decompress(message.body, name))
    except KeyError:
        raise ContentDisallowed(f"no library is installed for {brief(name, 80)}") from None
    except Exception as error:
        raise DecodeError(f"broken {brief(name, 80)} compression: {brief(error, 200)}") from None


def _is_kombus(decoder: Any) -> bool:
    return (
        decoder is kombu_json.loads or getattr(decoder, "__module__", "") == "kombu.serialization"
    )
