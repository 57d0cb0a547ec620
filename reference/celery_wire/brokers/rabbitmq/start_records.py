"""The record of each at-most-once task that a worker is running on RabbitMQ (SAFE-008).

The task's own message is acknowledged as it starts, as under Celery. A copy is published to this
worker's `running` queue, and the worker holds that copy until the task has ended. If the holding
connection ends, RabbitMQ moves the copy to the worker's `grace` queue, and after the grace period
from there to the cut-off queue. A worker that reconnects in time replaces its copies.

No task waits for any of this. If RabbitMQ refuses or blocks a record, the task runs without one.
"""

import asyncio
import itertools
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher, Confirmation
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.consumer_channel import Held
from celery_wire.brokers.rabbitmq.errors import is_lasting
from celery_wire.brokers.rabbitmq.messages import Incoming
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.record_copies import record_copy, record_number
from celery_wire.brokers.rabbitmq.record_queues import RecordQueues, delete_eventually
from celery_wire.brokers.rabbitmq.subscription import UPKEEP_INTERVAL, QueueSubscription
from celery_wire.concurrency import Background, first_of
from celery_wire.errors import BrokerUnavailable, EncodeError, SendRefused
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import cut_off_queue

logger = logging.getLogger(__name__)

# Seconds until the next attempt to connect, after a lost connection and after a refusal.
_RECONNECT_PAUSE = 0.5
_REFUSAL_PAUSE = 60
_PASSING_REFUSAL_PAUSE = 5
# Seconds for which the acknowledgements of copies are gathered while tasks keep starting.
_ACK_INTERVAL = 0.005
# Seconds between records that ask for a confirm. Those are costly, and serve only to show a
# refusal, since the arrival of its copy is what shows that a record is kept.
_CONFIRM_INTERVAL = 0.05
_CLOSE_TIMEOUT = 2
_NO_LIMIT = 65535


@dataclass(eq=False, slots=True)
class _Record:
    """A task that is running, and the copy of its message that we hold, once that has come."""

    number: int
    queue: str
    original: Incoming
    copy: Held | None = None
    # When it is to be sent, or sent again with a confirm if its copy has not come by then.
    send_at: float = 0.0


class StartRecords:
    """Publishes on one connection and holds on another, so that an alarm delays no settlement."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._publisher = AsyncPublisher(address)
        self._queues: RecordQueues | None = None
        # Those of earlier connections, until they are deleted.
        self._unused: list[RecordQueues] = []
        self._deleting = Background()
        self._numbers = itertools.count(1)
        self._by_delivery: dict[Delivery, _Record] = {}
        self._by_number: dict[int, _Record] = {}
        self._confirm_at = 0.0
        self._connection: AsyncConnection | None = None
        self._subscription: QueueSubscription | None = None
        self._background = Background()
        self._has_tried = asyncio.Event()
        self._has_warned = False
        self._was_refused = False
        self._ack_timer: asyncio.TimerHandle | None = None

    @property
    def are_kept(self) -> bool:
        """Whether RabbitMQ takes records, as far as its latest answers show."""
        return bool(self._subscription) and not (self._was_refused or self._publisher.is_blocked)

    @property
    def is_empty(self) -> bool:
        return not self._by_delivery

    def start(self) -> None:
        if not self._background:
            self._background.start(self._hold_for_ever())

    async def wait_until_tried(self) -> None:
        await self._has_tried.wait()

    def original_of(self, delivery: Delivery) -> Incoming | None:
        record = self._by_delivery.get(delivery)
        return record.original if record else None

    def add(self, delivery: Delivery, original: Incoming) -> None:
        self.start()
        record = _Record(next(self._numbers), delivery.queue, original)
        self._by_delivery[delivery] = self._by_number[record.number] = record
        self._send(record, confirm=time.monotonic() >= self._confirm_at)

    def remove(self, delivery: Delivery) -> None:
        if record := self._by_delivery.pop(delivery, None):
            del self._by_number[record.number]
            if record.copy and self._subscription:
                self._subscription.ack(record.copy)

    def flush(self) -> None:
        self._publisher.flush()
        if self._subscription and not self._ack_timer:
            self._subscription.flush()
            self._ack_timer = asyncio.get_running_loop().call_later(_ACK_INTERVAL, self._send_acks)

    def warn_once(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "At-most-once tasks run without a record of their start, so one that is cut off "
                "by a crash is lost, as under Celery: %s",
                cause,
            )

    async def close(self) -> None:
        self._send_acks()
        connection, self._connection = self._connection, None
        self._background.cancel()
        self._deleting.cancel()
        await self._publisher.close()
        if connection:
            # Deleting the queues also drops the copies that are still on their way to us.
            if self._queues and not self._by_delivery:
                # RabbitMQ cancels our consumers on them, which is no error now.
                for each in connection.channels.values():
                    each.on_error = lambda _: None
                with suppress(BrokerUnavailable, SendRefused):
                    await self._queues.delete(connection)
                    self._queues = None
            await connection.close()
        if self._queues and not self._by_delivery:
            self._unused.append(self._queues)
        with suppress(TimeoutError):
            await asyncio.wait_for(delete_eventually(self._address, self._unused), _CLOSE_TIMEOUT)

    def _send_acks(self) -> None:
        self._ack_timer = None
        if self._subscription:
            self._subscription.flush()

    def _send(self, record: _Record, confirm: bool = True) -> None:
        try:
            copy = record_copy(record.original, record.number, cut_off_queue(record.queue).name)
        except EncodeError as error:
            record.send_at = math.inf
            return self.warn_once(error)
        record.send_at, now = 0.0, time.monotonic()
        if self._publisher.is_blocked:
            self.warn_once(self._address.blocked())
        elif self._queues and self._subscription:
            publication = Publication(self._queues.running, "", copy)
            if not confirm and self._publisher.send_unconfirmed(publication):
                record.send_at = now + UPKEEP_INTERVAL
            elif sent := self._publisher.send_now(publication):
                record.send_at, self._confirm_at = math.inf, now + _CONFIRM_INTERVAL
                sent.add_done_callback(partial(self._on_confirm, record, publication.exchange))
        return None

    def _on_confirm(
        self, record: _Record, exchange: str, sent: asyncio.Future[Confirmation]
    ) -> None:
        if not (self._queues and exchange == self._queues.running):
            return  # It went to the queues of an earlier connection, and is sent again.
        error = sent.exception()
        if isinstance(error, BrokerUnavailable):
            record.send_at = 0.0
            return
        self._was_refused = bool(error or sent.result().nacked or sent.result().unrouted)
        if self._was_refused:
            self.warn_once(error or "RabbitMQ refused the record")

    def _on_copy(self, copy: Held) -> None:
        assert self._subscription
        if not (record := self._by_number.get(record_number(copy.message.content_header) or 0)):
            self._subscription.ack(copy)
            return self.flush()
        if record.copy:
            self._subscription.ack(record.copy)
        copy.message.body = b""  # It is already in memory once.
        record.copy, record.send_at = copy, math.inf
        if self._queues and copy.queue == self._queues.grace:
            # Its grace period is running, so it needs a fresh copy.
            self._send(record)
        return None

    async def _hold_for_ever(self) -> NoReturn:
        while True:
            pause: float = _RECONNECT_PAUSE
            try:
                await self._hold()
            except SendRefused as error:
                self.warn_once(error)
                pause = _REFUSAL_PAUSE if is_lasting(error) else _PASSING_REFUSAL_PAUSE
            except BrokerUnavailable:
                pass
            self._subscription = None
            if self._connection:
                self._connection.fail("the connection was closed")
            self._has_tried.set()
            await asyncio.sleep(pause)

    async def _hold(self) -> NoReturn:
        connection = self._connection = await connect(self._address)
        self._unused += filter(None, [self._queues])
        queues = self._queues = RecordQueues()
        try:
            await queues.declare(connection)
            await self._publisher.connect()
        finally:
            # Even with no new record, since the old one would fail a task that is running.
            if not self._deleting:
                self._deleting.start(delete_eventually(self._address, self._unused))
        self._subscription = QueueSubscription(connection, self._on_copy)
        self._subscription.set([queues.running, queues.grace], _NO_LIMIT)
        for record in self._by_number.values():
            record.copy, record.send_at = None, 0.0
        self._has_tried.set()
        await first_of(connection.wait_lost(), self._upkeep(self._subscription))

    async def _upkeep(self, subscription: QueueSubscription) -> NoReturn:
        while True:
            with suppress(BrokerUnavailable):
                await self._publisher.connect()
            if self._publisher.is_blocked:
                self.warn_once(self._address.blocked())
            for record in self._by_number.values():
                if record.send_at <= time.monotonic():
                    self._send(record)
            subscription.upkeep()
            await asyncio.sleep(UPKEEP_INTERVAL)
