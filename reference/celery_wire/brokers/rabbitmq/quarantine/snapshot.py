"""The entries of a stream at one moment, with their bodies in a file so that any amount fits."""

import os
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from celery_wire.brokers.rabbitmq.quarantine.records import Entry, read_fields, read_record

_MOST_IN_MEMORY = 2**25
# About the bytes that RabbitMQ stores for a record, besides its label and its body.
_RECORD_OVERHEAD = 150


class _Stored(NamedTuple):
    label: str
    position: int
    size: int


class Snapshot:
    """Records can be added in any order, and more than once."""

    def __init__(self) -> None:
        self._bodies = SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._entries: dict[str, _Stored] = {}
        self._removed: set[str] = set()
        self._bytes_added = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, digest: str) -> bool:
        return digest in self._entries

    def __iter__(self) -> Iterator[Entry]:
        """Oldest first."""
        by_time = sorted(
            self._entries.values(), key=lambda each: str(read_fields(each.label).get("time", ""))
        )
        for label, position, size in by_time:
            self._bodies.seek(position)
            yield Entry(label, self._bodies.read(size))

    @property
    def used_bytes(self) -> int:
        return sum(len(e.label) + e.size + _RECORD_OVERHEAD for e in self._entries.values())

    @property
    def unused_bytes(self) -> int:
        return self._bytes_added - self.used_bytes

    def add_message(self, message: Any) -> None:
        self.add(read_record(message.body or b"", message.headers or {}))

    def add(self, record: Entry | str | None) -> None:
        self._bytes_added += _RECORD_OVERHEAD
        if isinstance(record, str):
            self._removed.add(record)
            self._entries.pop(record, None)
        elif record:
            self._bytes_added += len(record.label) + len(record.body)
            if (digest := record.digest) not in self._entries and digest not in self._removed:
                position = self._bodies.seek(0, os.SEEK_END)
                self._entries[digest] = _Stored(record.label, position, len(record.body))
                self._bodies.write(record.body)

    def close(self) -> None:
        self._bodies.close()
