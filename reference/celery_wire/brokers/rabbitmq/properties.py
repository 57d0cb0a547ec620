"""Decoding the properties and headers of a delivery, to the values that py-amqp gives. No I/O.

py-amqp's own decoder takes 50% longer, and this is the costliest step in a task's intake.
"""

import struct
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import amqp

from celery_wire.protocol.task_reader import KNOWN_HEADERS

# The properties in their order on the wire, each with its flag and py-amqp's letter for its type.
_PROPERTIES = [(0x8000 >> n, name, kind) for n, (name, kind) in enumerate(amqp.Message.PROPERTIES)]
# The types of fixed size in a table, by their letters in AMQP and in `struct`.
_FIXED = {
    ord(ours): struct.Struct(f">{theirs}")
    for ours, theirs in zip("tbBsUuIiLlfd", "?bBhhHiIqqfd", strict=True)
}
_STRING, _BYTES, _VOID, _TABLE, _ARRAY, _TIME, _DECIMAL = b"SxVFATD"
_read_size = struct.Struct(">I").unpack_from
# Messages that share these objects are quicker to send to a pool process.
_NAMES = {name.encode(): name for name in KNOWN_HEADERS}


def decode_properties(data: bytes, offset: int) -> dict[str, Any]:
    """Raises ValueError, among others, for what Python cannot hold."""
    properties: dict[str, Any] = {}
    flags, offset = int.from_bytes(data[offset : offset + 2]), offset + 2
    for flag, name, kind in _PROPERTIES:
        if not flags & flag:
            continue
        if kind == "s":
            start, offset = offset + 1, offset + 1 + data[offset]
            properties[name] = data[start:offset].decode("utf-8", "surrogatepass")
        elif kind == "o":
            properties[name], offset = data[offset], offset + 1
        elif kind == "F":
            properties[name], offset = _table(data, offset)
        else:
            properties[name], offset = int.from_bytes(data[offset : offset + 8]), offset + 8
    return properties


def _table(data: bytes, offset: int) -> tuple[dict[Any, Any], int]:
    table: dict[Any, Any] = {}
    end, offset = offset + 4 + _read_size(data, offset)[0], offset + 4
    while offset < end:
        start, offset = offset + 1, offset + 1 + data[offset]
        name = _NAMES.get(raw := data[start:offset]) or _text(raw)
        if data[offset] == _VOID:  # Half of Celery's headers are.
            table[name], offset = None, offset + 1
        else:
            table[name], offset = _value(data, offset)
    return table, offset


def _value(data: bytes, offset: int) -> tuple[Any, int]:
    kind, offset = data[offset], offset + 1
    if kind in (_STRING, _BYTES):
        end = offset + 4 + _read_size(data, offset)[0]
        raw = data[offset + 4 : end]
        return _text(raw) if kind == _STRING else raw, end
    if fixed := _FIXED.get(kind):
        return fixed.unpack_from(data, offset)[0], offset + fixed.size
    if kind == _VOID:
        return None, offset
    if kind == _TABLE:
        return _table(data, offset)
    if kind == _ARRAY:
        items, end, offset = [], offset + 4 + _read_size(data, offset)[0], offset + 4
        while offset < end:
            item, offset = _value(data, offset)
            items.append(item)
        return items, offset
    if kind == _TIME:
        seconds = int.from_bytes(data[offset : offset + 8])
        return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None), offset + 8
    if kind == _DECIMAL:
        places, digits = struct.unpack_from(">Bi", data, offset)
        return Decimal(digits) / Decimal(10**places), offset + 5
    raise ValueError(f"a header has the unknown type {chr(kind)!r}")


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return raw
