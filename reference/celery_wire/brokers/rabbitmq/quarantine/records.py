"""What the stream of a quarantine holds: entries, and removals of entries. No I/O."""

import base64
import hashlib
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from celery_wire.brokers.rabbitmq.frames import PROPERTIES_OFFSET, read_properties
from celery_wire.brokers.rabbitmq.messages import Incoming, Outgoing, copied_properties
from celery_wire.errors import EncodeError
from celery_wire.protocol.headers import LABEL_HEADER, REMOVED_HEADER

# A longer content header goes in front of the body, since all headers must fit into one frame.
# A shorter one does not, since the body may be as long as RabbitMQ allows.
_LONGEST_IN_LABEL = 2**15


class Entry(Struct, frozen=True):
    """A message with its label. A stream drops headers that are tables, so the label is JSON."""

    label: str
    body: bytes

    @classmethod
    def of(cls, fields: Mapping[str, str], content_header: bytes, body: bytes) -> "Entry":
        if len(content_header) > _LONGEST_IN_LABEL:
            size = {"content_header_size": str(len(content_header))}
            return cls(json.dumps({**fields, **size}), content_header + body)
        encoded = {"content_header": base64.b64encode(content_header).decode()}
        return cls(json.dumps({**fields, **encoded}), body)

    @property
    def size(self) -> int:
        return len(self.label) + len(self.body)

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.label.encode())
        digest.update(self.body)
        return digest.hexdigest()

    @property
    def fields(self) -> dict[str, Any]:
        return read_fields(self.label)

    @property
    def original(self) -> Incoming:
        fields, content_header, body = self.fields, b"", self.body
        with suppress(ValueError, TypeError):
            size = int(fields.get("content_header_size", 0))
            content_header = base64.b64decode(fields.get("content_header", "")) or body[:size]
            body = body[size:]
        if len(content_header) < PROPERTIES_OFFSET + 2:
            content_header = bytes(PROPERTIES_OFFSET + 2)
        original = Incoming("", 0, False, "", "", content_header, body)
        (original.properties.get("application_headers") or {}).pop(LABEL_HEADER, None)
        return original


def read_fields(label: str) -> dict[str, Any]:
    """Empty for a label that cannot be read, whose entry can still be shown and dropped."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(label), dict):
            return fields
    return {}


def write_entry(entry: Entry) -> Outgoing:
    return _record(entry.body, {LABEL_HEADER: entry.label})


def write_removal(digest: str) -> Outgoing:
    return _record(b"", {REMOVED_HEADER: digest})


def write_bookmark(name: str) -> Outgoing:
    return Outgoing.of(b"", {"delivery_mode": 2, "message_id": name})


def read_record(body: bytes, headers: Mapping[str, Any]) -> Entry | str | None:
    """An entry, the digest of one that was removed, or None for a bookmark."""
    if body or LABEL_HEADER in headers:
        return Entry(str(headers.get(LABEL_HEADER, "")), body)
    return str(headers[REMOVED_HEADER]) if REMOVED_HEADER in headers else None


def entry_of_version_1(content_header: bytes, body: bytes) -> Entry:
    """The same message always gives the same entry, so moving it twice does no harm."""
    headers = read_properties(content_header)[0].get("application_headers") or {}
    if not isinstance(label := headers.get(LABEL_HEADER), dict):
        # Nothing else would tell two equal messages apart.
        label = {"version": "1", "id": uuid.uuid4().hex[:12]}
    fields = {str(name): str(value) for name, value in label.items()}
    if "content_header_size" in fields:
        return Entry(json.dumps(fields), body)
    return Entry.of(fields, content_header, body)


def replayed_copy(original: Incoming) -> Outgoing:
    if not original.defect:
        with suppress(EncodeError):
            return Outgoing.of(original.body, copied_properties(original, {}))
    return Outgoing(original.body, original.content_header[PROPERTIES_OFFSET:])


def _record(body: bytes, headers: dict[str, str]) -> Outgoing:
    return Outgoing.of(body, {"delivery_mode": 2, "application_headers": headers})
