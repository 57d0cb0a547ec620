"""Quarantined messages and failed tasks on Redis. Each kind has a stream for each queue."""

import math
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from celery_wire.brokers.base import Decide, Decision
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.headers import SENT_HEADER
from celery_wire.protocol.safety.kept import Failure, Kept, Retention, read_label, read_limit


def keep_arguments(
    keys: Keys, failure: Failure, retention: Retention
) -> tuple[list[str], list[Any]]:
    """The keys and values of the script that keeps a failed task."""
    delivery, queue = failure.delivery, failure.delivery.queue
    original = delivery.envelope or envelope.wrap(
        failure.message, delivery.exchange, delivery.routing_key, str(uuid.uuid4())
    )
    fields = {name: text.encode() for name, text in failure.fields(retention).items()}
    words = [word for pair in (fields | {"original": original}).items() for word in pair]
    limits = math.ceil(retention.seconds * 1000), retention.count, retention.bytes
    values = [queue, *limits, "size", sum(map(len, words)), *words]
    return [keys.queues, keys.failed(queue), keys.failed_size(queue)], values


class _Entry(NamedTuple):
    id: str
    size: int
    expires: float
    kept: Kept


class RedisQuarantine:
    """The KeptStore interface for quarantined messages, of which there can be any amount."""

    def __init__(self, server: Server, keys: Keys, limits: Limits) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys
        self._limits = limits

    def count(self, queue: str) -> int:
        with self._server.reachable():
            return int(self._client.xlen(self._key(queue)))

    def review(self, queue: str, decide: Decide) -> None:
        # A worker stores an entry again if its connection was lost before the answer came.
        decided: dict[Any, Decision] = {}
        for entry in self._entries(queue):
            if (label := entry.kept.label) not in decided:
                decision = decided[label] = decide(entry.kept)
            else:
                decision = Decision.KEEP if decided[label] is Decision.KEEP else Decision.DROP
            if decision is not Decision.KEEP:
                self._remove(entry, replays=decision is Decision.REPLAY)

    def _key(self, queue: str) -> str:
        return self._keys.quarantine(queue)

    def _entries(self, queue: str) -> Iterator[_Entry]:
        return self._read(queue, "-")

    def _replayed(self, kept: Kept) -> bytes:
        return kept.original

    def _read(self, queue: str, start: str) -> Iterator[_Entry]:
        key, count = self._key(queue), 1
        with self._server.reachable():
            # A replayed message can be back before the review ends. It is not reviewed twice.
            newest = self._client.xrevrange(key, count=1)
        while newest:
            with self._server.reachable():
                page = self._client.xrange(key, start, newest[0][0], count=count)
            if not page:
                return
            entries = [self._entry(queue, entry_id.decode(), fields) for entry_id, fields in page]
            yield from entries
            start = f"({entries[-1].id}"
            count = scripts.page_length([len(each.kept.original) for each in entries])

    def _entry(self, queue: str, entry_id: str, fields: dict[bytes, bytes]) -> _Entry:
        original = fields.pop(b"original", b"")
        texts = {name.decode(): value.decode(errors="replace") for name, value in fields.items()}
        message = envelope.unwrap(original, queue, self._limits).message
        label, size = read_label(texts, entry_id), texts.get("size", "")
        kept = Kept(label, queue, original, message, texts.get("traceback", ""))
        return _Entry(
            entry_id, int(size) if size.isdecimal() else 0, read_limit(texts, "expires"), kept
        )

    def _remove(self, entry: _Entry, replays: bool) -> None:
        kept, keys = entry.kept, self._keys
        target = keys.list(kept.queue, kept.message.priority)
        names = self._key(kept.queue), keys.failed_size(kept.queue), target
        values = [entry.id, entry.size, *([self._replayed(kept)] if replays else [])]
        with self._server.reachable():
            self._client.eval(scripts.REMOVE_KEPT.text, len(names), *names, *values)


class RedisFailed(RedisQuarantine):
    """The KeptStore interface for failed tasks. It reads each entry once, and remembers it."""

    def __init__(self, server: Server, keys: Keys, limits: Limits) -> None:
        super().__init__(server, keys, limits)
        self._known: dict[str, list[_Entry]] = {}
        self._lock = threading.Lock()

    def count(self, queue: str) -> int:
        # Those that have expired stay in the stream until a worker next adds to it.
        oldest = next(self._read(queue, "-"), None)
        if oldest and oldest.expires <= time.time():
            return sum(1 for _ in self._entries(queue))
        return super().count(queue)

    def _key(self, queue: str) -> str:
        return self._keys.failed(queue)

    def _entries(self, queue: str) -> Iterator[_Entry]:
        with self._lock:
            known = self._known[queue] = self._updated(queue, self._known.get(queue, []))
        now = time.time()
        return (entry for entry in known if entry.expires > now)

    def _updated(self, queue: str, known: list[_Entry]) -> list[_Entry]:
        if known:
            with self._server.reachable():
                together = self._client.pipeline()
                together.xrange(self._key(queue), count=1).xrevrange(self._key(queue), count=1)
                oldest, newest, count = together.xlen(self._key(queue)).execute()
            if not count:
                return []
            first, last = _place(oldest[0][0].decode()), _place(newest[0][0].decode())
            known = [entry for entry in known if first <= _place(entry.id) <= last]
            known += self._read(queue, f"({known[-1].id}" if known else "-")
            # If there are more, some were removed from the middle.
            if sum(_place(entry.id) <= last for entry in known) <= count:
                return known
        return list(self._read(queue, "-"))

    def _replayed(self, kept: Kept) -> bytes:
        return envelope.amend(kept.original, self._limits, {SENT_HEADER: time.time()})


def _place(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))
