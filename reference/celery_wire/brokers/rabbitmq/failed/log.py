"""What a stream of failed tasks holds, once its removals and its limits are applied. No I/O."""

from typing import NamedTuple

from celery_wire.brokers.rabbitmq.messages import from_amqp
from celery_wire.brokers.rabbitmq.quarantine.records import Entry
from celery_wire.protocol.safety.kept import Kept, read_label, read_limit


class Failed(NamedTuple):
    """A failed task as it is stored, and as it is shown."""

    entry: Entry
    expires: float
    kept: Kept


class FailedLog:
    """A stream can limit no count, and keeps more bytes than its limit. So its reader trims it."""

    def __init__(self, queue: str) -> None:
        # By digest, oldest first.
        self.entries: dict[str, Failed] = {}
        self._queue = queue
        self._bytes = 0

    def add(self, record: Entry | str | None) -> None:
        """Records must come in the order of the stream, so that all readers agree."""
        if isinstance(record, str):
            self._remove(record)
        elif record and (digest := record.digest) not in self.entries:
            fields, original = record.fields, record.original
            label, traceback = read_label(fields, digest[:12]), str(fields.get("traceback", ""))
            kept = Kept(label, self._queue, original.body, from_amqp(original), traceback)
            self.entries[digest] = Failed(record, read_limit(fields, "expires"), kept)
            self._bytes += record.size
            count, size = read_limit(fields, "max_count"), read_limit(fields, "max_bytes")
            while self.entries and (len(self.entries) > count or self._bytes > size):
                self._remove(next(iter(self.entries)))

    def unexpired(self, now: float) -> dict[str, Failed]:
        return {digest: each for digest, each in self.entries.items() if each.expires > now}

    def _remove(self, digest: str) -> None:
        if removed := self.entries.pop(digest, None):
            self._bytes -= removed.entry.size
