"""The copy of a message that records an at-most-once start, and its number. No I/O.

Decoding and encoding headers costs more than all the rest of a record. So the number is put into
the encoded headers, and is found there again, wherever the rest of them can stay as it is.
"""

import struct

from celery_wire.brokers.rabbitmq.frames import PROPERTIES_OFFSET
from celery_wire.brokers.rabbitmq.messages import (
    PROPERTIES_LIMIT,
    Incoming,
    Outgoing,
    copied_properties,
)
from celery_wire.protocol.headers import CUT_OFF_HEADER, RECORD_HEADER

# A table entry is its name's length, its name, a type (here a long string), and its value.
_ENTRY_START = bytes([len(RECORD_HEADER)]) + RECORD_HEADER.encode() + b"S"
_QUEUE_START = bytes([len(CUT_OFF_HEADER)]) + CUT_OFF_HEADER.encode() + b"S"
_LENGTH = struct.Struct(">I")
_PLAIN_PROPERTIES = {"content_type", "content_encoding", "application_headers", "delivery_mode"}
# A copy must not keep these. A value that only looks like one of them costs nothing but time.
_NAMES_TO_REMOVE = (
    *(b"\x02CC", b"x-death", b"-death-", b"x-delivery-count"),
    *(RECORD_HEADER.encode(), CUT_OFF_HEADER.encode()),
)


def record_copy(original: Incoming, number: int, cut_off_queue: str) -> Outgoing:
    """Raises EncodeError if the properties cannot be written again."""
    properties, header = original.properties, original.content_header
    if (
        properties.keys() >= _PLAIN_PROPERTIES
        and properties["delivery_mode"] == 2
        and properties.keys().isdisjoint(("expiration", "user_id"))
        and len(header) < PROPERTIES_LIMIT // 2
        and not any(name in header for name in _NAMES_TO_REMOVE)
    ):
        entries = _entry(_QUEUE_START, cut_off_queue) + _entry(_ENTRY_START, str(number))
        return Outgoing(original.body, _with_entries(header[PROPERTIES_OFFSET:], entries))
    added = {CUT_OFF_HEADER: cut_off_queue, RECORD_HEADER: str(number)}
    return Outgoing.of(original.body, copied_properties(original, added))


def record_number(content_header: bytes) -> int | None:
    _, found, rest = content_header.rpartition(_ENTRY_START)
    digits = rest[_LENGTH.size : _LENGTH.size + int.from_bytes(rest[: _LENGTH.size])]
    return int(digits) if found and digits.isdigit() and len(digits) < 20 else None


def _entry(start: bytes, text: str) -> bytes:
    value = text.encode()
    return start + _LENGTH.pack(len(value)) + value


def _with_entries(properties: bytes, entries: bytes) -> bytes:
    # Two bytes of flags come first, then the content type and encoding, each after its length.
    table = 3 + properties[2]
    table += 1 + properties[table]
    size = _LENGTH.pack(_LENGTH.unpack_from(properties, table)[0] + len(entries))
    return b"".join((properties[:table], size, entries, properties[table + _LENGTH.size :]))
