"""Parking on RabbitMQ: publishing the copies, and keeping their queues from expiring.

A policy with `expires` deletes a queue that has no consumer, with all that it holds, and no
argument overrides it. AMQP does not show policies either. So each worker renews the lease of every
parking queue that is in use for one of its task queues, whichever worker has parked in it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_channel import Channel
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.messages import Incoming
from celery_wire.brokers.rabbitmq.parking_queues import (
    ParkingQueue,
    ParkingRecord,
    read_parking_record,
)
from celery_wire.brokers.rabbitmq.publications import parked_copy, parking_record
from celery_wire.brokers.rabbitmq.stream_follower import follow
from celery_wire.brokers.transport import OnDemand
from celery_wire.concurrency import Background
from celery_wire.errors import BrokerUnavailable, SendRefused

logger = logging.getLogger(__name__)

K = TypeVar("K")

# Seconds between renewals of a lease, and between looks for those that are due.
_RENEW_INTERVAL, _LOOK_INTERVAL = 4, 2
# A record covers this many seconds more than it has to, so that few are written.
_RECORD_MARGIN = 600
# RabbitMQ logs each refusal, so what it has refused is not asked again for this many seconds.
_REFUSAL_PAUSE = 30


class RabbitParking:
    """Renews leases on a connection of its own, which an alarm does not block."""

    def __init__(self, address: Address, publisher: AsyncPublisher) -> None:
        # The task queues that this worker has consumed.
        self.queues: set[str] = set()
        self._address = address
        self._publisher = publisher
        self._connection = OnDemand(lambda: connect(address))
        self._following: AsyncConnection | None = None
        self._in_use_until: dict[ParkingQueue, float] = {}
        self._recorded_until: dict[ParkingQueue, float] = {}
        self._prepared_at: dict[ParkingQueue, float] = {}
        self._renewed_at: dict[ParkingQueue, float] = {}
        self._preparing = asyncio.Lock()
        self._refusal: SendRefused | None = None
        self._refused_until = self._record_at = self._follow_at = 0.0
        self._background = Background()

    def start(self) -> None:
        if not self._background:
            self._background.start(self._renew_for_ever())

    async def park(self, messages: Mapping[K, tuple[ParkingQueue, Incoming]]) -> set[K]:
        """Returns the keys of those that RabbitMQ has nacked."""
        if self._refusal and time.monotonic() < self._refused_until:
            raise SendRefused(*self._refusal.args)
        copies = {key: parked_copy(*each) for key, each in messages.items()}
        try:
            async with self._preparing:
                await self._prepare({place for place, _ in messages.values()})
        except SendRefused as error:
            self._refusal, self._refused_until = error, time.monotonic() + _REFUSAL_PAUSE
            raise
        nacked = set(map(id, await self._publisher.try_publish(list(copies.values()))))
        return {key for key, copy in copies.items() if id(copy) in nacked}

    async def close(self) -> None:
        self._background.cancel()
        if connection := self._connection.current:
            await connection.close()
        self._connection.close()

    async def _prepare(self, places: set[ParkingQueue]) -> None:
        """Publishing renews no lease, so a queue could otherwise expire just after it."""
        now = time.monotonic()
        stale = [p for p in places if now - self._prepared_at.get(p, -math.inf) > _RENEW_INTERVAL]

        def declare(channel: Channel) -> None:
            for place in stale:
                topology.declare_durable(channel, place.name, place.arguments)

        if stale:
            await self._publisher.prepare(declare)
            self._prepared_at |= dict.fromkeys(stale, now)
            # Not on the publisher's connection, which a get from a queue with no leader would end.
            with suppress(BrokerUnavailable):
                await self._renew(await self._connection.get(), stale)
            await self._record(stale)

    async def _record(self, places: Iterable[ParkingQueue]) -> None:
        """If the stream is out of order, no task waits for it."""
        records = []
        for place in places:
            needed = time.time() + place.step / 1000 + 2 * _RENEW_INTERVAL
            self._in_use_until[place] = max(self._in_use_until.get(place, 0), needed)
            if self._recorded_until.get(place, 0) < needed:
                until = needed + _RECORD_MARGIN
                records.append(ParkingRecord(place.queue, place.step, place.priority, until))
        if not records or time.monotonic() < self._record_at:
            return
        try:
            await self._publisher.publish_unless_blocked(list(map(parking_record, records)))
        except (BrokerUnavailable, SendRefused) as error:
            logger.warning("Other workers and commands may overlook parked tasks: %s", error)
            self._record_at = time.monotonic() + _REFUSAL_PAUSE
        else:
            self._recorded_until |= {each.parking_queue: each.until for each in records}

    def _on_record(self, message: Incoming) -> None:
        if (record := read_parking_record(message.body)) and record.until > time.time():
            for known in (self._in_use_until, self._recorded_until):
                known[record.parking_queue] = max(known.get(record.parking_queue, 0), record.until)

    async def _renew_for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(_LOOK_INTERVAL)
            with suppress(BrokerUnavailable):
                connection = await self._connection.get()
                await self._renew(connection, self._due())
                await self._follow(connection)

    def _due(self) -> list[ParkingQueue]:
        return [
            place
            for place, until in self._in_use_until.items()
            if until > time.time()
            and (place.queue in self.queues or place in self._prepared_at)
            and time.monotonic() - self._renewed_at.get(place, -math.inf) >= _RENEW_INTERVAL
        ]

    async def _follow(self, connection: AsyncConnection) -> None:
        if connection is not self._following and time.monotonic() >= self._follow_at:
            try:
                await follow(connection, topology.PARKING_STREAM, self._on_record)
                self._following = connection
            except SendRefused:
                self._follow_at = time.monotonic() + 10 * _REFUSAL_PAUSE

    async def _renew(self, connection: AsyncConnection, places: Sequence[ParkingQueue]) -> None:
        if not places:
            return
        self._renewed_at |= dict.fromkeys(places, time.monotonic())
        channel = connection.channel()
        for place in places:
            channel.renew_lease(place.name)
        try:
            await channel.close()
        except SendRefused as error:
            if len(places) > 1:  # One at a time, to find the one that is refused.
                for place in places:
                    await self._renew(connection, [place])
            elif "NOT_FOUND - no queue" in str(error):
                self._in_use_until.pop(places[0], None)
                logger.error(
                    "The queue %s is gone, with any tasks that were parked in it. A policy with "
                    "`expires` deletes it while no worker runs: make that policy's pattern leave "
                    "out the names that start with `celery-wire.`",
                    places[0].name,
                )
