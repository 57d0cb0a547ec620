"""Reading the small parts of an envelope or a body that is over a limit as a whole.

They say which task it is and what waits for it, so that its callers can be told (SAFE-020).
msgspec skips all other parts without building them, so they take no memory.
"""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, defstruct

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits

_IDENTITY = ("id", "task", "root_id", "parent_id", "group", "group_index", "ignore_result")
_FIELD_LIMITS = Limits(size=2**16, depth=1)
_UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError)
_DECODERS: dict[str, Any] = {"json": msgspec.json.decode, "msgpack": msgspec.msgpack.decode}


def _undecoded(name: str, *fields: str) -> Any:
    """The type of an object of which only these fields are kept, still encoded."""
    return defstruct(name, [(field, Raw, Raw()) for field in fields])


_Headers = _undecoded("Headers", *_IDENTITY, "compression")
_Properties = _undecoded("Properties", "correlation_id", "reply_to", "body_encoding")
_Protocol1 = _undecoded("Protocol1", *_IDENTITY, "errbacks", "chord")
_Envelope = defstruct(
    "Envelope",
    [
        ("headers", _Headers | None, None),
        ("properties", _Properties | None, None),
        ("content_type", str | None, None),
        ("body", str | None, None),
    ],
    rename="kebab",
)


def salvage_envelope(raw: bytes) -> dict[str, Any]:
    """A Redis envelope with only its body and what identifies it, or {} if it is none."""
    try:
        envelope: Any = msgspec.json.decode(raw, type=_Envelope)
    except _UNREADABLE:
        return {}
    return {
        "headers": _read_fields(envelope.headers, "json", _FIELD_LIMITS),
        "properties": _read_fields(envelope.properties, "json", _FIELD_LIMITS),
        "content-type": envelope.content_type,
        "body": envelope.body,
    }


def salvage_body(data: bytes, serializer: str, limits: Limits) -> Any:
    """A task's body without its arguments, or None if nothing of it can be read."""
    with suppress(DecodeError, *_UNREADABLE):
        parts = _DECODERS[serializer](data, type=tuple[Raw, Raw, Raw] | _Protocol1)
        if isinstance(parts, tuple):
            return [[], {}, encoding.loads(bytes(parts[2]), serializer, limits)]
        return _read_fields(parts, serializer, limits)
    return None


def _read_fields(undecoded: Any, serializer: str, limits: Limits) -> dict[str, Any]:
    """Leaves out the fields that are absent, or are over the limits themselves."""
    fields = {}
    for name, raw in msgspec.structs.asdict(undecoded).items() if undecoded else ():
        with suppress(DecodeError):
            fields[name] = encoding.loads(bytes(raw), serializer, limits)
    return fields
