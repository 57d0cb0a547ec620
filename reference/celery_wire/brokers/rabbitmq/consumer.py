"""A worker's claims on RabbitMQ queues."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from msgspec import structs

from celery_wire.brokers.nonblocking import Parking, PrefetchLimit
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_channel import is_lasting, read_fields
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.consumer_channel import Held
from celery_wire.brokers.rabbitmq.messages import Incoming, from_amqp
from celery_wire.brokers.rabbitmq.publications import Publication, parked_copy, stream_record
from celery_wire.brokers.rabbitmq.quarantine import quarantined_copy
from celery_wire.brokers.rabbitmq.start_records import StartRecords
from celery_wire.brokers.rabbitmq.subscription import UPKEEP_INTERVAL, QueueSubscription
from celery_wire.concurrency import first_of
from celery_wire.errors import BrokerUnavailable, ConfigurationError, SendRefused
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue, cut_off_queue, from_its_queue, is_cut_off_queue
from celery_wire.protocol.safety.quarantine import Label

logger = logging.getLogger(__name__)

# Seconds until the next attempt to add to the stream of queue names, after one has failed.
_REGISTER_PAUSE = 30
# A quorum queue drops a message that has come back more often than this, unless told otherwise.
_DELIVERY_LIMIT = 20
# Seconds after the last large message for which the prefetch stays low.
_LOW_PREFETCH_SECONDS = 10


class RabbitConsumer:
    """The Consumer interface on RabbitMQ. Its own connection never publishes."""

    mark_needs_round_trip = False

    def __init__(
        self, address: Address, publisher: AsyncPublisher, on_delivery: Callable[[Delivery], None]
    ) -> None:
        self._address = address
        self._publisher = publisher
        self._on_delivery = on_delivery
        self._records = StartRecords(address)
        self._connection: AsyncConnection | None = None
        self._subscription: QueueSubscription | None = None
        self._held: dict[Delivery, Held] = {}
        self._held_bytes = 0
        self._queues: list[str] = []
        self._limit = PrefetchLimit(0)
        # While large messages come, the prefetch that keeps them within the byte budget.
        self._large_prefetch: int | None = None
        self._large_seen_at = 0.0
        self._delivery_limits: dict[str, int] = {}
        self._need_placeholders: set[str] = set()
        self._refused_queues: set[str] = set()
        self._registered: set[str] = set()
        self._register_at = 0.0

    @property
    def round_trip(self) -> float:
        return self._connection.round_trip if self._connection else math.inf

    async def connect(self) -> None:
        self._disconnect()
        self._connection = connection = await connect(self._address)
        self._subscription = QueueSubscription(connection, self._receive, self._need_placeholders)

    async def run(self) -> NoReturn:
        try:
            await first_of(self._open_connection().wait_lost(), self._upkeep())
        finally:
            if not (self._connection and self._connection.is_open):
                self._disconnect()

    async def declare(self, queues: Sequence[Queue]) -> None:
        # The cut-off queue of a quorum queue is one too. A classic one would be lost with its
        # node, and a worker that cannot declare one of its queues consumes none.
        replicated = {cut_off_queue(queue.name).name for queue in queues if _is_quorum(queue)}
        typed = [structs.replace(q, type="quorum") if q.name in replicated else q for q in queues]
        await self._declare([queue for queue in typed if not is_cut_off_queue(queue.name)])
        try:
            await self._declare([queue for queue in typed if is_cut_off_queue(queue.name)])
        except ConfigurationError as error:
            self._refused_queues |= {q.name for q in queues if is_cut_off_queue(q.name)}
            self._records.warn_once(error)
        # Declared last, so that a limit on queues refuses these and not the task queues.
        if any(is_cut_off_queue(queue.name) for queue in queues):
            self._records.start()
            await self._records.wait_until_tried()

    def subscribe(self, queues: Sequence[Queue], limit: PrefetchLimit) -> None:
        self._queues = [queue.name for queue in queues if queue.name not in self._refused_queues]
        self._limit = limit
        self._apply_prefetch()

    async def has_peers(self) -> bool:
        channel, queues = self._open_connection().channel(), self._queues
        ours = [self._subscription.consumers_on(q) if self._subscription else 0 for q in queues]
        replies = [channel.queue_declare(queue, passive=True) for queue in queues]
        await channel.close()
        counts = (read_fields("sll", reply.result())[2] for reply in replies)
        return any(count > own for count, own in zip(counts, ours, strict=True))

    async def take_over(self) -> None:
        """RabbitMQ does so by itself."""

    def ack(self, delivery: Delivery) -> None:
        if (held := self._release(delivery)) and self._subscription:
            self._subscription.ack(held)
        else:
            self._records.remove(delivery)

    def flush(self) -> None:
        # Records go first, which leaves the least time for a crash to lose a task.
        self._records.flush()
        if self._subscription:
            self._subscription.flush()

    def mark(self, delivery: Delivery, answer: Callable[[bool], None]) -> None:
        is_connected = self._connection and self._connection.is_open
        if held := self._held.get(delivery) if is_connected else None:
            self.ack(delivery)
            self._records.add(delivery, held.message)
        answer(held is not None or self._records.original_of(delivery) is not None)

    def unmark(self, delivery: Delivery) -> None:
        """An acknowledgement cannot be taken back. `restore` sends a copy if it has to."""

    async def restore(self, deliveries: Sequence[Delivery]) -> None:
        requeued = [self._release(each) for each in deliveries if self._can_requeue(each)]
        if self._subscription:
            self._subscription.restore([held for held in requeued if held])
        await self.park([Parking(each, 0, {"redelivered": True}) for each in deliveries])

    async def park(self, parkings: Sequence[Parking]) -> None:
        now = time.time()
        copies = {
            each.delivery: parked_copy(_source(each.delivery), kept, each.headers, each.until - now)
            for each in parkings
            if (kept := self._original_of(each.delivery))
        }
        await self._replace_by(copies)

    async def quarantine(self, delivery: Delivery, label: Label) -> None:
        if original := self._original_of(delivery):
            await self._replace_by({delivery: quarantined_copy(delivery.queue, original, label)})

    async def close(self) -> None:
        self.flush()
        if self._connection:
            await self._connection.close()
        await self._records.close()
        self._disconnect()

    def _open_connection(self) -> AsyncConnection:
        if self._connection is None:
            raise self._address.unavailable("not connected")
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.fail("the connection was closed")
        # RabbitMQ takes back every delivery of a lost connection.
        self._connection = self._subscription = None
        self._held, self._held_bytes, self._queues, self._refused_queues = {}, 0, [], set()

    async def _declare(self, queues: Sequence[Queue]) -> None:
        channel = self._open_connection().channel()
        for queue in queues:
            topology.declare_task_queue(channel, queue)
            # A placeholder (see `consumer_channel`) would block a single-active-consumer queue.
            if _is_quorum(queue) and not queue.arguments.get("x-single-active-consumer"):
                self._need_placeholders.add(queue.name)
            if (limit := queue.arguments.get("x-delivery-limit", -1)) >= 0:
                self._delivery_limits[queue.name] = limit
        try:
            await channel.close()
        except SendRefused as error:
            if not is_lasting(error):
                raise self._address.unavailable(str(error)) from None
            cause = str(error).removeprefix("RabbitMQ refused: ")
            raise ConfigurationError(f"RabbitMQ refuses a queue: {cause}") from None

    async def _upkeep(self) -> NoReturn:
        while self._subscription:
            if time.monotonic() - self._large_seen_at > _LOW_PREFETCH_SECONDS:
                self._large_prefetch = None
                self._apply_prefetch()
            self._subscription.upkeep()
            await asyncio.sleep(UPKEEP_INTERVAL)
        raise self._address.unavailable("not connected")

    def _apply_prefetch(self) -> None:
        if self._subscription:
            prefetch = min(self._limit.messages, self._large_prefetch or self._limit.messages)
            self._subscription.set(self._queues, prefetch)

    def _receive(self, held: Held) -> None:
        incoming = held.message
        message = from_amqp(incoming)
        redelivered = incoming.redelivered or bool(message.headers.get("redelivered"))
        delivery = Delivery(
            message,
            held.queue,
            incoming.exchange,
            incoming.routing_key,
            redelivered,
            incoming.defect,
        )
        delivery = from_its_queue(delivery)
        self._held[delivery] = held
        self._held_bytes += _size(incoming)
        if self._exceeds_byte_budget(held) and self._can_requeue(delivery) and self._subscription:
            self._release(delivery)
            self._subscription.restore([held])
        else:
            self._on_delivery(delivery)

    def _exceeds_byte_budget(self, held: Held) -> bool:
        """If so, this also lowers the prefetch, since RabbitMQ has no limit in bytes."""
        size, limit = _size(held.message), self._limit
        if size * limit.messages > limit.bytes:
            self._large_seen_at = time.monotonic()
        if self._held_bytes <= limit.bytes or len(self._held) <= limit.minimum:
            return False
        fitting = max(limit.bytes // (size * len(self._queues) or 1), limit.minimum)
        if fitting < (self._large_prefetch or limit.messages):
            self._large_prefetch = fitting
            self._apply_prefetch()
        return held.channel.is_retired

    def _release(self, delivery: Delivery) -> Held | None:
        if held := self._held.pop(delivery, None):
            self._held_bytes -= _size(held.message)
        return held

    def _original_of(self, delivery: Delivery) -> Incoming | None:
        held = self._held.get(delivery)
        return held.message if held else self._records.original_of(delivery)

    def _can_requeue(self, delivery: Delivery) -> bool:
        """Half of a delivery limit is kept for crashes. A copy starts the count again."""
        count = delivery.message.headers.get("x-delivery-count")
        limit = self._delivery_limits.get(delivery.queue, _DELIVERY_LIMIT)
        return delivery in self._held and (count if isinstance(count, int) else 0) < limit // 2

    async def _replace_by(self, copies: dict[Delivery, Publication]) -> None:
        """Acknowledge each delivery once RabbitMQ has its copy."""
        if not copies:
            return
        await self._publisher.publish(list(copies.values()))
        await self._register({delivery.queue for delivery in copies})
        for delivery in copies:
            self.ack(delivery)

    async def _register(self, queues: set[str]) -> None:
        """Commands find queues through this stream. If it is out of order, no task waits for it."""
        if not (new := queues - self._registered) or time.monotonic() < self._register_at:
            return
        names = [stream_record(topology.QUEUES_STREAM, queue.encode()) for queue in new]
        try:
            await self._publisher.publish(names)
            self._registered |= new
        except (BrokerUnavailable, SendRefused) as error:
            logger.warning("Commands may need -Q to find the queue %s: %s", min(new), error)
            self._register_at = time.monotonic() + _REGISTER_PAUSE


def _is_quorum(queue: Queue) -> bool:
    return bool(queue.arguments.get("x-queue-type") == "quorum")


def _size(message: Incoming) -> int:
    # Decoded, headers can take this many times their size.
    return len(message.body) + 10 * len(message.content_header)


def _source(delivery: Delivery) -> str:
    """Back in its own queue, a task that was cut off would start again."""
    return cut_off_queue(delivery.queue).name if delivery.cut_off else delivery.queue
