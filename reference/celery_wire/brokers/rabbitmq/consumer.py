"""A worker's claims on RabbitMQ queues."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from celery_wire.brokers.nonblocking import Parking, PrefetchLimit, ProcessMarker
from celery_wire.brokers.rabbitmq.async_channel import read_fields
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import NACKED, AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.consumer_channel import Held
from celery_wire.brokers.rabbitmq.messages import Incoming, from_amqp
from celery_wire.brokers.rabbitmq.parking import RabbitParking
from celery_wire.brokers.rabbitmq.parking_queues import ParkingQueue
from celery_wire.brokers.rabbitmq.prefetch import RabbitPrefetch
from celery_wire.brokers.rabbitmq.publications import queued_copy, requeued_copy
from celery_wire.brokers.rabbitmq.quarantine import append, quarantined_copy
from celery_wire.brokers.rabbitmq.queue_names import QueueNames
from celery_wire.brokers.rabbitmq.record_queues import grace_left, is_deleted
from celery_wire.brokers.rabbitmq.start_records import StartRecords
from celery_wire.brokers.rabbitmq.subscription import UPKEEP_INTERVAL, QueueSubscription
from celery_wire.brokers.rabbitmq.task_queues import TaskQueues
from celery_wire.brokers.rabbitmq.unparked import UnparkedTasks
from celery_wire.concurrency import Background, first_of
from celery_wire.errors import BrokerUnavailable, SendRefused
from celery_wire.protocol.message import Delivery, other_properties
from celery_wire.protocol.routing import Queue, cut_off_queue, from_its_queue, is_cut_off_queue
from celery_wire.protocol.safety.kept import Label

logger = logging.getLogger(__name__)

# Seconds until the next attempt to quarantine.
_REFUSAL_PAUSE = 30
# The prefetch is raised for at most this many tasks whose next steps RabbitMQ holds up.
_MOST_HELD_UP = 1000


class RabbitConsumer:
    """The Consumer interface on RabbitMQ. Its own connection never publishes."""

    mark_needs_round_trip = False
    # RabbitMQ takes acknowledgements even in an alarm.
    is_refused = False
    # Only the connection that has received a message can acknowledge it.
    process_marker: ProcessMarker | None = None

    def __init__(
        self, address: Address, publisher: AsyncPublisher, on_delivery: Callable[[Delivery], None]
    ) -> None:
        self._address = address
        self._publisher = publisher
        self._on_delivery = on_delivery
        self._records = StartRecords(address)
        self._parking = RabbitParking(address, publisher)
        self._unparked = UnparkedTasks(self._receive)
        # For temporary queues: the tasks that are not due, and the at-most-once tasks that run.
        self._never_parked = UnparkedTasks(self._receive, can_ever_park=False)
        self._unrecorded: dict[Delivery, Incoming] = {}
        self._connection: AsyncConnection | None = None
        self._subscription: QueueSubscription | None = None
        self._held: dict[Delivery, Held] = {}
        self._held_bytes = 0
        self._queues: list[str] = []
        self._declared = TaskQueues(address)
        self._prefetch = RabbitPrefetch()
        self._unquarantined: set[Delivery] = set()
        self._in_grace = Background()
        self._parked_names, self._quarantined_names = (QueueNames(publisher) for _ in range(2))

    @property
    def round_trip(self) -> float:
        return self._connection.round_trip if self._connection else math.inf

    @property
    def can_mark_ahead(self) -> bool:
        """A mark is an acknowledgement, so it needs a start record, and a way back to its queue."""
        declared = self._declared
        return self._records.are_kept and not (declared.lacks_cut_off_queue or declared.unbound)

    @property
    def is_blocked_with_marks(self) -> bool:
        return self._publisher.is_blocked and not self._records.is_empty

    async def connect(self) -> None:
        self._disconnect()
        self._connection = connection = await connect(self._address)
        self._subscription = QueueSubscription(
            connection, self._receive, self._declared.quorum, self._declared.consumer_arguments
        )
        self._parking.start()

    async def run(self) -> NoReturn:
        try:
            await first_of(self._open_connection().wait_lost(), self._upkeep())
        finally:
            if not (self._connection and self._connection.is_open):
                self._disconnect()

    async def declare(self, queues: Sequence[Queue]) -> None:
        if refusal := await self._declared.declare(self._open_connection(), queues):
            self._records.warn_once(refusal)
        # Declared last, so that a limit on queues refuses these and not the task queues.
        if any(is_cut_off_queue(queue.name) for queue in queues):
            self._records.start()
            await self._records.wait_until_tried()

    def subscribe(self, queues: Sequence[Queue], limit: PrefetchLimit) -> None:
        names = [queue.name for queue in queues if queue.name not in self._declared.refused]
        has_changed = names != self._queues
        self._queues, self._prefetch.limit = names, limit
        # The parked tasks of a queue that is paused must not expire either.
        self._parking.queues = {*self._parking.queues, *names}
        self._apply_prefetch()
        if has_changed and self._subscription:
            for waiting in (self._unparked, self._never_parked):
                self._subscription.restore(waiting.remove(lambda held: held.queue not in names))

    async def has_peers(self) -> bool:
        channel, queues = self._open_connection().channel(), self._shared_queues()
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
            self._unrecorded.pop(delivery, None)

    def flush(self) -> None:
        # Records go first, which leaves the least time for a crash to lose a task.
        self._records.flush()
        if self._subscription:
            self._subscription.flush()

    def mark(self, delivery: Delivery, answer: Callable[[bool], None]) -> None:
        is_connected = self._connection and self._connection.is_open
        if held := self._held.get(delivery) if is_connected else None:
            self.ack(delivery)
            if held.queue in self._declared.temporary:
                self._unrecorded[delivery] = held.message
            else:
                self._records.add(delivery, held.message)
        has_mark = held or delivery in self._unrecorded or self._records.original_of(delivery)
        answer(bool(has_mark))

    def unmark(self, delivery: Delivery) -> None:
        """An acknowledgement cannot be taken back. `restore` sends a copy if it has to."""

    async def restore(self, deliveries: Sequence[Delivery]) -> None:
        requeued = []
        for delivery in deliveries:
            if self._keeps_order(delivery) and (held := self._release(delivery)):
                self._unparked.add(held, 0)
            elif self._can_requeue(delivery) and (held := self._release(delivery)):
                requeued.append(held)
        if self._subscription:
            self._subscription.restore(requeued)
        await self._restore_marked(deliveries)
        await self.park([Parking(each, 0, {"redelivered": True}) for each in deliveries])

    async def park(self, parkings: Sequence[Parking]) -> None:
        now, copies = time.time(), {}
        for each in parkings:
            if original := self._original_of(each.delivery):
                original.add_headers(each.headers)
                if each.delivery.queue in self._declared.temporary:
                    await self._keep_in_temporary_queue(each, original)
                    continue
                wait, priority = each.until - now, original.properties.get("priority")
                place = ParkingQueue.for_wait(_source(each.delivery), wait, priority)
                copies[each.delivery] = place, original
        if not copies:
            return
        try:
            unparked, cause = await self._parking.park(copies), self._address.unavailable(NACKED)
        except (BrokerUnavailable, SendRefused) as error:
            unparked, cause = set(copies), self._address.unavailable(str(error))
        await self._ack_copied([delivery for delivery in copies if delivery not in unparked])
        if not unparked:
            return self._unparked.parking_worked()
        self._unparked.parking_failed(cause)
        for each in parkings:
            if each.delivery in unparked:
                self._wait_in_worker(each)
        self._apply_prefetch()
        # What is left has been acknowledged already, so it cannot be received again.
        if any(map(self._original_of, unparked)):
            raise cause
        return None

    async def quarantine(self, delivery: Delivery, label: Label, rejected: bool = False) -> None:
        if original := self._original_of(delivery):
            try:
                await append(self._publisher, quarantined_copy(delivery.queue, original, label))
            except SendRefused as error:
                if delivery in self._held and delivery not in self._unquarantined:
                    logger.error("A message cannot be quarantined, so it stays held: %s", error)
                    self._unquarantined.add(delivery)
                await asyncio.sleep(_REFUSAL_PAUSE)
                raise
            await self._quarantined_names.add({delivery.queue})
            if rejected and (held := self._release(delivery)) and self._subscription:
                self._subscription.reject(held)
            self.ack(delivery)

    async def close(self) -> None:
        self.flush()
        if self._connection:
            await self._connection.close()
        await asyncio.gather(self._records.close(), self._parking.close())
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
        self._held, self._held_bytes, self._queues = {}, 0, []
        self._declared.refused.clear()
        self._unparked.remove(lambda _: True)
        self._never_parked.remove(lambda _: True)
        self._unquarantined = set()
        self._in_grace.cancel()

    async def _upkeep(self) -> NoReturn:
        while self._subscription:
            self._apply_prefetch()
            self._subscription.upkeep()
            await asyncio.sleep(UPKEEP_INTERVAL)
        raise self._address.unavailable("not connected")

    def _shared_queues(self) -> list[str]:
        return [queue for queue in self._queues if not self._keeps_its_consumer(queue)]

    def _keeps_its_consumer(self, queue: str) -> bool:
        return queue in self._declared.single_active or queue in self._declared.temporary

    def _apply_prefetch(self) -> None:
        if not self._subscription:
            return
        waiting = len(self._unparked) + len(self._unquarantined) + len(self._in_grace)
        waiting += min(self._publisher.held_up, _MOST_HELD_UP)
        self._subscription.set(self._shared_queues(), self._prefetch.messages(waiting))
        single, limit = [*filter(self._keeps_its_consumer, self._queues)], self._prefetch.limit
        self._subscription.set_single(single, limit.steady or limit.messages)
        self._subscription.make_room_for_waiting(self._declared.temporary)

    def _receive(self, held: Held) -> None:
        incoming = held.message
        message = from_amqp(incoming)
        redelivered = incoming.redelivered or bool(message.headers.get("redelivered"))
        delivery = Delivery(
            message,
            held.queue,
            incoming.exchange,
            incoming.routing_key,
            # Another worker's SUCCESS says nothing of this worker's copy of a broadcast.
            redelivered and held.queue not in self._declared.broadcast,
            incoming.defect,
            properties=other_properties(incoming.properties),
        )
        delivery = from_its_queue(delivery)
        self._held[delivery] = held
        self._held_bytes += _size(incoming)
        if delivery.cut_off and (early := grace_left(message.headers)):
            self._in_grace.start(self._wait_for_grace(delivery, *early))
        elif self._exceeds_byte_budget(held) and self._can_requeue(delivery) and self._subscription:
            self._release(delivery)
            self._subscription.restore([held])
        else:
            self._on_delivery(delivery)

    async def _wait_for_grace(self, delivery: Delivery, grace_queue: str, seconds: float) -> None:
        await asyncio.sleep(seconds)
        if await is_deleted(self._address, grace_queue):
            self.ack(delivery)
        else:
            self._on_delivery(delivery)

    def _exceeds_byte_budget(self, held: Held) -> bool:
        size, queues = _size(held.message), len(self._queues)
        if not self._prefetch.exceeds_byte_budget(size, len(self._held), self._held_bytes, queues):
            return False
        self._apply_prefetch()
        return held.channel.is_retired

    def _release(self, delivery: Delivery) -> Held | None:
        if held := self._held.pop(delivery, None):
            self._unquarantined.discard(delivery)
            self._held_bytes -= _size(held.message)
        return held

    def _original_of(self, delivery: Delivery) -> Incoming | None:
        held = self._held.get(delivery)
        if held:
            return held.message
        return self._unrecorded.get(delivery) or self._records.original_of(delivery)

    def _keeps_order(self, delivery: Delivery) -> bool:
        """No other worker would get it from a single active consumer, and it may lose its place."""
        return delivery.queue in self._declared.single_active and delivery.queue in self._queues

    def _can_requeue(self, delivery: Delivery) -> bool:
        """Only once, since a policy can set a delivery limit that we cannot see.

        After that it is restored as a copy, which starts the count again.
        """
        has_returned = delivery.message.headers.get("x-delivery-count")
        return delivery in self._held and not (
            has_returned or delivery.queue in self._declared.without_requeue
        )

    async def _restore_marked(self, deliveries: Sequence[Delivery]) -> None:
        """This needs no new queue, as parking would. What a full queue nacks is left to that."""
        copies = {
            delivery: queued_copy(delivery.queue, original, {"redelivered": True})
            for delivery in deliveries
            if (original := self._records.original_of(delivery))
        }
        for delivery, copy in copies.items():
            with suppress(SendRefused):
                if not await self._publisher.try_publish([copy]):
                    self.ack(delivery)

    def _wait_in_worker(self, parking: Parking) -> None:
        if (held := self._release(parking.delivery)) and self._subscription:
            if held.queue in self._queues:
                self._unparked.add(held, parking.until or time.time() + UPKEEP_INTERVAL)
            else:
                self._subscription.restore([held])

    async def _keep_in_temporary_queue(self, parking: Parking, original: Incoming) -> None:
        """Parking queues would outlast the queue that they are for."""
        delivery = parking.delivery
        if delivery in self._unrecorded:
            await self._publisher.publish([requeued_copy(delivery.queue, original)])
            self.ack(delivery)
        elif (held := self._release(delivery)) and self._subscription:
            if held.queue in self._queues:
                self._never_parked.add(held, parking.until)
                self._apply_prefetch()
            else:
                self._subscription.restore([held])

    async def _ack_copied(self, deliveries: Sequence[Delivery]) -> None:
        """RabbitMQ has a copy of each."""
        await self._parked_names.add({delivery.queue for delivery in deliveries})
        for delivery in deliveries:
            self.ack(delivery)


def _size(message: Incoming) -> int:
    # Decoded, headers can take this many times their size.
    return len(message.body) + 10 * len(message.content_header)


def _source(delivery: Delivery) -> str:
    """Back in its own queue, a task that was cut off would start again."""
    return cut_off_queue(delivery.queue).name if delivery.cut_off else delivery.queue
