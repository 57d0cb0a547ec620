"""Keeping the consumer connected and subscribed (SAFE-023)."""

import asyncio
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import NoReturn, Protocol

from celery_wire.brokers.nonblocking import Consumer, PrefetchLimit
from celery_wire.concurrency import first_of
from celery_wire.errors import BrokerMisconfigured, BrokerUnavailable, CeleryWireError
from celery_wire.outage import Outage
from celery_wire.protocol.routing import Queue, cut_off_queue

# Seconds between declarations of a paused queue, which a policy could otherwise expire as unused.
_DECLARE_INTERVAL = 4


class ConnectionListener(Protocol):
    """The steps of each connection that are the worker's own, in their order."""

    async def before_declaring(self) -> None: ...

    async def before_consuming(self) -> None: ...

    def consuming(self) -> None: ...

    def connection_lost(self) -> None: ...


class ConsumerConnection:
    """Knows which queues are wanted, and subscribes to them again after each outage."""

    def __init__(
        self,
        consumer: Consumer,
        startup_timeout: float,
        listener: ConnectionListener,
    ) -> None:
        self.is_up = False
        self.queues: list[Queue] = []
        self.paused: Set[str] = frozenset()
        self.losses = 0
        self.limit = PrefetchLimit(0)
        # Whether the app has at-most-once tasks, for which the cut-off queues are consumed too.
        self.at_most_once = False
        self._consumer = consumer
        self._listener = listener
        # None once the worker has been connected.
        self._startup_timeout: float | None = startup_timeout
        self._declared: dict[str, Queue] = {}
        self._subscribed: list[Queue] = []
        self._changing = asyncio.Lock()
        self._is_stopped = False
        self._outage = Outage("broker")

    async def run(self) -> NoReturn:
        """Raises only if the first connection cannot be made."""
        while True:
            try:
                await self._consumer.connect()
                await first_of(self._consumer.run(), self._start_consuming())
            except CeleryWireError as error:
                # A broker that refuses us, or has never answered, is likely to be misconfigured.
                if self._startup_timeout is not None and (
                    not isinstance(error, BrokerUnavailable)
                    or isinstance(error, BrokerMisconfigured)
                    or self._outage.seconds >= self._startup_timeout
                ):
                    raise
                self.losses += self.is_up
                self.is_up, self._declared, self._subscribed = False, {}, []
                self._outage.failed(error)
                self._listener.connection_lost()
            await asyncio.sleep(self._outage.pause)

    async def add_queue(self, queue: Queue) -> None:
        """Raises ConfigurationError, and changes nothing, if the broker refuses the queue."""
        async with self._changing:
            if self.is_up:
                with suppress(BrokerUnavailable):
                    await self._declare([queue])
            self.queues = [*(each for each in self.queues if each.name != queue.name), queue]
            self._subscribe()

    async def remove_queue(self, name: str) -> None:
        async with self._changing:
            self.queues = [queue for queue in self.queues if queue.name != name]
            self._declared.pop(name, None)  # A temporary queue ends with its consumer.
            self._subscribe()

    def pause(self, queues: Set[str]) -> None:
        self.paused = queues
        self._subscribe()

    def set_limit(self, limit: PrefetchLimit) -> None:
        if limit != self.limit and not self._is_stopped:
            self.limit = limit
            if self.is_up:
                self._consumer.subscribe(self._subscribed, limit)

    def stop_consuming(self) -> None:
        self._is_stopped, self.queues, self.limit = True, [], PrefetchLimit(0)
        self._subscribe()

    async def _start_consuming(self) -> None:
        await self._listener.before_declaring()
        await self._declare(self.queues)
        self._startup_timeout = None
        self._outage.ended()
        await self._listener.before_consuming()
        async with self._changing:
            await self._declare(self.queues)
            self.is_up = True
            self._subscribe()
        self._listener.consuming()
        while True:  # Until the consumer loses its connection.
            await asyncio.sleep(_DECLARE_INTERVAL)
            if paused := [queue for queue in self.queues if queue.name in self.paused]:
                await self._consumer.declare(paused)

    def _with_cut_off(self, queues: Sequence[Queue]) -> list[Queue]:
        return [*queues, *(cut_off_queue(queue.name) for queue in queues if self.at_most_once)]

    async def _declare(self, queues: Sequence[Queue]) -> None:
        if new := [q for q in self._with_cut_off(queues) if self._declared.get(q.name) != q]:
            await self._consumer.declare(new)
            self._declared |= {queue.name: queue for queue in new}

    def _subscribe(self) -> None:
        if self.is_up:
            wanted = [] if self._is_stopped else self._with_cut_off(self.queues)
            consumed = self._declared.keys() - self.paused
            self._subscribed = [queue for queue in wanted if queue.name in consumed]
            self._consumer.subscribe(self._subscribed, self.limit)
