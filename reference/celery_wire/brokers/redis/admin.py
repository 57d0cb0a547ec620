"""What operators read and change on Redis."""

from collections.abc import Sequence

from msgspec import structs

from celery_wire.brokers.base import Counts, KeptStore, QueueFigures
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.claim_counts import count_claims
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.entries import entry_suffix
from celery_wire.brokers.redis.kept import RedisFailed, RedisQuarantine
from celery_wire.brokers.redis.keys import Keys, glob_escape
from celery_wire.brokers.redis.queued import QueuedMessages
from celery_wire.protocol import envelope
from celery_wire.protocol.headers import SEEN_HEADER
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import cut_off_queue
from celery_wire.settings import Settings

# The search for a list's oldest message looks at no more than this many.
_MOST_RETURNED = 20


class RedisAdmin(QueuedMessages):
    """The QueueAdmin interface on Redis."""

    lists_tasks = True

    def __init__(self, server: Server, keys: Keys, settings: Settings) -> None:
        super().__init__(server, keys, settings.limits)
        self.quarantine: KeptStore = RedisQuarantine(server, keys, settings.limits)
        self.failed: KeptStore = RedisFailed(server, keys, settings.limits)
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

    def exists(self, queue: str) -> bool:
        keys = *self._keys.of_queue(queue), self._keys.failed(queue)
        with self._server.reachable():
            return bool(self._client.exists(*keys)) or queue in self.queues()

    def counts(self, queue: str) -> Counts:
        lists = self._keys.lists(queue)
        with self._server.reachable():
            together = self._client.pipeline(transaction=False)
            for key in lists:
                together.llen(key).zcard(self._keys.parked(key))
            *lengths, quarantined = together.xlen(self._keys.quarantine(queue)).execute()
        return Counts(sum(lengths[::2]), sum(lengths[1::2]), quarantined)

    def survey(self, queues: Sequence[str]) -> dict[str, QueueFigures]:
        claims, paused, figures = count_claims(self._server, self._keys), self.paused(), {}
        for queue in queues:
            counts, cut_off = self.counts(queue), cut_off_queue(queue).name
            with self._server.reachable():
                lost = sum(map(self._client.llen, self._keys.lists(cut_off)))
            figures[queue] = QueueFigures(
                **structs.asdict(counts),
                failed=self.failed.count(queue),
                is_paused=queue in paused,
                held=None if claims is None else claims[queue] + claims[cut_off] + lost,
                first=self._first(queue) if counts.ready else [],
                cut_off=lost,
                consumers=None,
            )
        return figures

    def _first(self, queue: str) -> list[Delivery]:
        """Of each priority, up to the first that has not been put back in front of older ones."""
        found = []
        for key in self._keys.lists(queue):
            for place in range(1, _MOST_RETURNED):
                with self._server.reachable():
                    if (raw := self._client.lindex(key, -place)) is None:
                        break
                found.append(delivery := envelope.unwrap(raw, queue, self._limits))
                has_returned = delivery.redelivered or SEEN_HEADER in delivery.message.headers
                if not (has_returned and envelope.is_small(raw)):
                    break
        return found

    def paused(self) -> set[str]:
        with self._server.reachable():
            return {n.decode(errors="replace") for n in self._client.smembers(self._keys.paused)}

    def set_paused(self, queue: str, is_paused: bool) -> None:
        command = ["SADD" if is_paused else "SREM", self._keys.paused, queue]
        with self._server.reachable(is_send=True):
            self._server.execute([command])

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
