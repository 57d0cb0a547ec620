"""Moving tasks between brokers. A task leaves the source only once the target has it."""

import asyncio
import itertools
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import structs

from celery_wire.brokers import Broker, open_async_broker
from celery_wire.brokers.nonblocking import Consumer, PrefetchLimit
from celery_wire.brokers.urls import AMQP_SCHEMES
from celery_wire.concurrency import first_of
from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.priorities import PriorityConverter
from celery_wire.protocol.routing import Queue, Route, Send
from celery_wire.protocol.safety.kept import Label
from celery_wire.settings import Settings

T = TypeVar("T")

_BATCH = 200
# If nothing arrives for this many seconds, the rest has gone to another consumer.
_QUIET = 2.0
# Longer than Redis takes to count a killed consumer as dead.
_HOLDER_TIMEOUT = 20.0
_HOLDER_PAUSE = 0.25


def migrate_revocations(source: Broker, target: Broker) -> None:
    """Call it before the tasks are moved, or one that was revoked would run."""
    for revocation, until in source.revocations.read():
        target.revocations.record(revocation, time.time(), until)


class Migration:
    """Takes tasks from the broker that `settings` name, as a worker would, and sends them on."""

    def __init__(
        self,
        settings: Settings,
        source: Broker,
        target: Broker,
        queue_named: Callable[[str], Queue],
    ) -> None:
        self._settings = settings
        self._source = source
        self._target = target
        self._priorities: PriorityConverter | None = None
        if type(source) is not type(target):
            to_redis = (settings.broker_url or "").partition(":")[0] in AMQP_SCHEMES
            self._priorities = PriorityConverter(to_redis, queue_named, settings.limits)

    def reclaim_held(self, on_wait: Callable[[], None]) -> bool:
        """Restore what a killed worker or migration held. False if a consumer is still alive."""

        async def reclaim(consumer: Consumer, _: asyncio.Queue[Delivery]) -> bool:
            deadline = time.monotonic() + _HOLDER_TIMEOUT
            for look in itertools.count():
                await consumer.take_over()
                if not await consumer.has_peers() or time.monotonic() > deadline:
                    break
                if not look:
                    on_wait()
                await asyncio.sleep(_HOLDER_PAUSE)
            return not await consumer.has_peers()

        return self._with_consumer(reclaim)

    def move_queue(self, queue: Queue, on_progress: Callable[[int, int], None]) -> int:
        """`on_progress` gets how many have been moved, and of how many. ETAs are kept."""
        self._source.admin.unpark(queue.name)
        total = self._source.admin.counts(queue.name).ready
        on_progress(0, total)

        async def move(consumer: Consumer, arrived: asyncio.Queue[Delivery]) -> int:
            await consumer.declare([queue])
            consumer.subscribe([queue], PrefetchLimit(_BATCH))
            taken = moved = 0
            while taken < total and (batch := await _next_batch(arrived, total - taken)):
                taken += len(batch)
                moved += await self._move(batch, consumer, queue)
                consumer.flush()
                on_progress(moved, total)
            return moved

        return self._with_consumer(move) if total else 0

    def _with_consumer(
        self, work: Callable[[Consumer, asyncio.Queue[Delivery]], Coroutine[Any, Any, T]]
    ) -> T:
        async def run() -> T:
            arrived: asyncio.Queue[Delivery] = asyncio.Queue()
            broker = open_async_broker(self._settings)
            consumer = broker.consumer("migrate", arrived.put_nowait)
            try:
                await consumer.connect()
                return await first_of(work(consumer, arrived), consumer.run())
            finally:
                await consumer.close()
                await broker.close()

        return asyncio.run(run())

    async def _move(self, batch: list[Delivery], consumer: Consumer, queue: Queue) -> int:
        try:
            # Both errors are raised before anything is sent.
            sends = [self._send(each, queue) for each in batch]
            await asyncio.to_thread(self._target.publish, sends)
        except (DecodeError, EncodeError) as error:
            if len(batch) > 1:
                return sum([await self._move([each], consumer, queue) for each in batch])
            label = Label.new(f"cannot be migrated: {error}", time.time(), "migrate")
            await consumer.quarantine(batch[0], label)
            return 0
        for delivery in batch:
            consumer.ack(delivery)
        return len(batch)

    def _send(self, delivery: Delivery, queue: Queue) -> Send:
        message = _without_transit_headers(envelope.opened(delivery, self._settings.limits))
        if self._priorities:
            message = self._priorities.convert(message, queue)
        return Send(Route.to(queue), message)


async def _next_batch(arrived: asyncio.Queue[Delivery], most: int) -> list[Delivery]:
    with suppress(TimeoutError):
        first = await asyncio.wait_for(arrived.get(), _QUIET)
        return [first, *(arrived.get_nowait() for _ in range(min(arrived.qsize(), most - 1)))]
    return []


def _without_transit_headers(delivery: Delivery) -> Message:
    if delivery.defect:
        raise DecodeError(delivery.defect)
    headers = {
        name: value
        for name, value in delivery.message.headers.items()
        if name not in ("CC", "x-delivery-count")
        and not str(name).startswith(("x-death", "x-first-death", "x-last-death"))
    }
    if delivery.redelivered:
        headers["redelivered"] = True
    return structs.replace(delivery.message, headers=headers)
