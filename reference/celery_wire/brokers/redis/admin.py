"""The parked and quarantined messages on Redis."""

import heapq
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from celery_wire.brokers.base import Counts, Decide, Decision
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.claims import Claims, entry_suffix, read_entry
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.consumer import RedisConsumer
from celery_wire.brokers.redis.keys import Keys, glob_escape
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.quarantine import Quarantined, read_label

# KEYS: the quarantine and a list. ARGV: the entry's id and its envelope.
_REPLAY = """
if #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1]) == 1 then
    redis.call('LPUSH', KEYS[2], ARGV[2])
    redis.call('XDEL', KEYS[1], ARGV[1])
end
"""
# Reading parked tasks holds up the worker that is asked, so it stops after this many bytes.
_MOST_BYTES_LISTED = 16 * 2**20


class RedisAdmin:
    def __init__(
        self, server: Server, keys: Keys, limits: Limits, consumer: Callable[[str], RedisConsumer]
    ) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys
        self._limits = limits
        self._consumer = consumer

    def queues(self) -> list[str]:
        with self._server.reachable():
            names = {name.decode() for name in self._client.smembers(self._keys.queues)}
            for key in self._client.scan_iter(
                glob_escape(self._keys.bindings("")) + "*", 10_000, "set"
            ):
                if not key.endswith((b".pidbox", b".celeryev")):
                    members = (
                        member.decode(errors="replace") for member in self._client.smembers(key)
                    )
                    names.update(member.rpartition(envelope.SEPARATOR)[2] for member in members)
        return sorted(names)

    def counts(self, queue: str) -> Counts:
        lists = self._keys.lists(queue)
        with self._server.reachable():
            return Counts(
                sum(map(self._client.llen, lists)),
                sum(self._client.zcard(self._keys.parked(key)) for key in lists),
                self._client.xlen(self._keys.quarantine(queue)),
            )

    def reclaim(self) -> None:
        with closing(self._consumer("reclaim")) as consumer:
            consumer.connect()
            consumer.adopt(time.time())

    def review_quarantine(self, queue: str, decide: Decide) -> None:
        key, after = self._keys.quarantine(queue), "-"
        with self._server.reachable():
            # A replayed message can be back before the review ends. It is not reviewed twice.
            newest = self._client.xrevrange(key, count=1)
        while newest:
            with self._server.reachable():
                page = self._client.xrange(key, after, newest[0][0], count=20)
            for entry_id, fields in page:
                self._review(key, queue, entry_id.decode(), fields, decide)
            if not page or page[-1][0] == newest[0][0]:
                return
            after = f"({page[-1][0].decode()}"

    def _review(
        self, key: str, queue: str, entry_id: str, fields: dict[bytes, bytes], decide: Decide
    ) -> None:
        original = fields.pop(b"original", b"")
        texts = {name.decode(): value.decode(errors="replace") for name, value in fields.items()}
        message = envelope.unwrap(original, queue, self._limits).message
        decision = decide(Quarantined(read_label(texts, entry_id), queue, original, message))
        with self._server.reachable():
            if decision is Decision.REPLAY:
                target = self._keys.list(queue, message.priority)
                self._client.eval(_REPLAY, 2, key, target, entry_id, original)
            elif decision is Decision.DROP:
                self._client.xdel(key, entry_id)

    def soonest_parked(self, queues: Sequence[str], limit: int) -> list[tuple[float, Delivery]]:
        found: list[tuple[float, Delivery]] = []
        budget = _MOST_BYTES_LISTED
        with self._server.reachable():
            parked = [
                (due, tag)
                for queue in queues
                for key in map(self._keys.parked, self._keys.lists(queue))
                for tag, due in self._client.zrange(key, 0, limit - 1, withscores=True)
            ]
            for due, tag in heapq.nsmallest(limit, parked):
                if fields := read_entry(self._client.hget(self._keys.unacked, tag) or b""):
                    raw, _, queue = fields
                    found.append((due, envelope.unwrap(raw, queue, self._limits)))
                    if (budget := budget - len(raw)) < 0:
                        break
        return found

    def unpark(self, queue: str) -> int:
        lists = [(k, entry_suffix(queue), self._keys.parked(k)) for k in self._keys.lists(queue)]
        claims = Claims(self._server, self._keys, "unpark")
        moved = 0
        with self._server.reachable():
            # A running worker parks them again, so only as many are moved as there were.
            parked = sum(self._client.zcard(key) for *_, key in lists)
            claims.connection.connect()
            try:
                left = True
                while left and moved < parked:
                    count, left = claims.run(scripts.PROMOTE, lists=lists, now="+inf")
                    moved += count
            finally:
                claims.connection.disconnect()
        return moved
