"""The parked and quarantined messages on Redis."""

import heapq
from collections.abc import Sequence

from celery_wire.brokers.base import Counts, Decide, Decision
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.entries import entry_suffix, read_entry
from celery_wire.brokers.redis.keys import Keys, glob_escape
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.quarantine import Quarantined, read_label
from celery_wire.settings import Settings

# A listing of parked tasks stops after this many bytes (SAFE-016).
_MOST_BYTES_LISTED = 16 * 2**20


class RedisAdmin:
    """The QueueAdmin interface on Redis."""

    lists_parked = True

    def __init__(self, server: Server, keys: Keys, settings: Settings) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys
        self._limits = settings.limits
        self._not_of_tasks = b".pidbox", f".{settings.event_exchange}".encode()

    def queues(self) -> list[str]:
        with self._server.reachable():
            names = {name.decode() for name in self._client.smembers(self._keys.queues)}
            for key in self._client.scan_iter(
                glob_escape(self._keys.bindings("")) + "*", 10_000, "set"
            ):
                if not key.endswith(self._not_of_tasks):
                    members = (
                        member.decode(errors="replace") for member in self._client.smembers(key)
                    )
                    names.update(member.split(self._keys.separator, 2)[-1] for member in members)
        return sorted(names)

    def counts(self, queue: str) -> Counts:
        lists = self._keys.lists(queue)
        with self._server.reachable():
            return Counts(
                sum(map(self._client.llen, lists)),
                sum(self._client.zcard(self._keys.parked(key)) for key in lists),
                self._client.xlen(self._keys.quarantine(queue)),
            )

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
                self._client.eval(scripts.REPLAY.text, 2, key, target, entry_id, original)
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
        keys, total = self._keys, 0
        values = entry_suffix(queue), scripts.BYTES_A_SCRIPT
        with self._server.reachable():
            for key in keys.lists(queue):
                names = keys.unacked, keys.unacked_index, key, keys.parked(key)
                # A running worker parks them again, so only as many are moved as there were.
                to_move = self._client.zcard(keys.parked(key))
                while to_move > 0:
                    moved, left = self._client.eval(scripts.UNPARK.text, 4, *names, *values)
                    total, to_move = total + moved, min(to_move - moved, left)
        return total
