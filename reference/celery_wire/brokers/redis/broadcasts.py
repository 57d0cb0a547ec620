"""Tasks that reach a worker through a fanout exchange, which on Redis is a pub/sub channel.

Redis keeps no such message, and no other worker is to have this worker's copy. So the copy stays
in memory until it is settled, as in Celery's worker, and leaves no key behind if the worker dies.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from msgspec import structs

from celery_wire.brokers.nonblocking import Parking
from celery_wire.brokers.redis.envelopes import Envelopes
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection
from celery_wire.errors import BrokerMisconfigured, ConfigurationError
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Exchange, Queue

_PING_INTERVAL = 5


def fanout_patterns(keys: Keys, database: int, queue: Queue) -> list[str]:
    fanouts = (each for each in queue.all_bindings if each.exchange.type == "fanout")
    return [keys.channel_pattern(database, b.exchange.name, b.routing_key) for b in fanouts]


def without_fanout(queue: Queue) -> Queue:
    """No set of bindings has a part in a broadcast, and an entry there would outlive the worker."""
    others = tuple(each for each in queue.all_bindings if each.exchange.type != "fanout")
    return structs.replace(queue, exchange=Exchange(""), bindings=others)


class Broadcasts:
    """Subscribes on a connection of its own, which is opened only if a queue needs it."""

    def __init__(
        self, endpoint: Endpoint, keys: Keys, envelopes: Envelopes, on_change: Callable[[], None]
    ) -> None:
        # The envelope of each delivery that the worker has been given, and has not settled.
        self.held: dict[Delivery, bytes] = {}
        # The others, soonest first: when each is due, its number, its queue and its envelope.
        self._waiting: list[tuple[float, int, str, bytes]] = []
        self._numbers = itertools.count()
        self._endpoint = endpoint
        self._keys = keys
        self._envelopes = envelopes
        self._on_change = on_change
        self._connection: RedisConnection | None = None
        self._is_connected = asyncio.Event()
        self._queue_of_pattern: dict[bytes, str] = {}
        self._subscribed: set[str] = set()

    @property
    def has_due(self) -> bool:
        return bool(self._waiting and self._subscribed) and self._waiting[0][0] <= time.time()

    async def declare(self, queues: Sequence[Queue]) -> None:
        database = self._endpoint.database
        patterns = {p: q.name for q in queues for p in fanout_patterns(self._keys, database, q)}
        if patterns and not self._connection:
            self._connection = await self._endpoint.connect()
            self._connection.on_push = self._on_push
            self._is_connected.set()
        for pattern, name in patterns.items():
            assert self._connection
            self._queue_of_pattern[pattern.encode()] = name
            try:
                await self._connection.execute("PSUBSCRIBE", pattern)
            except BrokerMisconfigured as error:
                raise ConfigurationError(f"queue {name!r} needs {pattern!r}: {error}") from None

    def subscribe(self, queues: Sequence[Queue]) -> None:
        before, self._subscribed = self._subscribed, {queue.name for queue in queues}
        for pattern, name in list(self._queue_of_pattern.items()):
            if self._connection and name in before - self._subscribed:
                self._connection.send("PUNSUBSCRIBE", pattern)
                del self._queue_of_pattern[pattern]

    async def run(self) -> NoReturn:
        """Raises once the connection is lost. Silence is noticed only while an answer is due."""
        await self._is_connected.wait()
        while connection := self._connection:
            connection.send("PING")
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.wait_lost(), _PING_INTERVAL)
        raise self._endpoint.errors.unavailable("not connected")

    def disconnect(self) -> None:
        """What has arrived is kept for the next connection."""
        if self._connection:
            self._connection.fail("the connection was closed")
        self._connection, self._queue_of_pattern = None, {}
        self._is_connected.clear()

    async def take(self) -> Delivery | None:
        """The next that is due, or None if its queue has been cancelled."""
        _, _, queue, raw = heapq.heappop(self._waiting)
        if queue not in self._queue_of_pattern.values():
            return None
        small = self._envelopes.unwrap_small(raw, queue)
        delivery = small or await self._envelopes.unwrap(raw, queue)
        self.held[delivery] = raw
        return delivery

    def restore(self, deliveries: Sequence[Delivery]) -> None:
        """They are not flagged as redelivered, or another worker's SUCCESS would count as ours."""
        for delivery in deliveries:
            if delivery in self.held:
                self._add(0, delivery.queue, self.held.pop(delivery))

    async def park(self, parkings: Sequence[Parking]) -> None:
        for each in parkings:
            if each.delivery in self.held:
                raw = await self._envelopes.amend(self.held[each.delivery], each.headers)
                del self.held[each.delivery]
                self._add(each.until, each.delivery.queue, raw)
                asyncio.get_running_loop().call_later(each.until - time.time(), self._on_change)

    def _on_push(self, push: list[Any]) -> None:
        if queue := self._queue_of_pattern.get(push[1]):
            self._add(time.time(), queue, push[-1])

    def _add(self, due: float, queue: str, raw: bytes) -> None:
        heapq.heappush(self._waiting, (due, next(self._numbers), queue, raw))
        self._on_change()
