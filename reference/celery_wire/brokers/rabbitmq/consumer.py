"""A worker's hold on RabbitMQ queues."""

import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from socket import socket

import amqp
from msgspec import structs

from celery_wire.brokers.base import Parking
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.admin import RabbitAdmin
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.consumer_channel import ConsumerChannel, Held
from celery_wire.errors import BrokerUnavailable, ConfigurationError
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue, cut_off_queue
from celery_wire.protocol.safety.quarantine import Label

_UPKEEP_INTERVAL = 0.5
# A lane retires once it has held a delivery this many seconds, far below any consumer timeout.
_RETIRE_AFTER = 1.0
# A quorum queue drops a message that has come back more often than this, unless told otherwise.
_DELIVERY_LIMIT = 20
# Of one lane, on each queue.
MOST_CONSUMERS = 20
_REDECLARE_INTERVAL = 3600


class RabbitConsumer:
    def __init__(self, address: Address, holdings: RabbitAdmin) -> None:
        self._address = address
        self._holdings = holdings
        self._connected: Connection | None = None
        self._queues: list[Queue] = []
        self._prefetch = 0
        self._lane: ConsumerChannel | None = None
        self._lane_prefetch = 0
        self._delivery_limits: dict[str, int] = {}
        # The cut-off queues of quorum queues. A classic one would be lost with its node, and a
        # worker that cannot declare one of its queues consumes none.
        self._replicated: set[str] = set()
        self._to_anchor: set[str] = set()
        self._retired: list[ConsumerChannel] = []
        self._held: dict[Delivery, Held] = {}
        # Holds copies of the tasks that must not start twice, from queues of this worker's own.
        self._custody: ConsumerChannel | None = None
        self._custody_queues: dict[str, tuple[str, float]] = {}
        self._arrived: list[Delivery] = []
        self._acks: list[Held] = []
        self._upkeep_at = 0.0

    @property
    def _connection(self) -> Connection:
        if self._connected is None:
            raise BrokerUnavailable(f"not connected to the broker at {self._address.location}")
        return self._connected

    def connect(self) -> None:
        if self._connected:
            self._connected.abandon()
        # RabbitMQ takes back every delivery of a lost connection.
        self._connected, self._lane, self._queues = None, None, []
        self._custody, self._custody_queues, self._lane_prefetch = None, {}, 0
        self._retired, self._held, self._arrived, self._acks = [], {}, [], []
        with self._address.reachable():
            self._connected = self._address.connect(heartbeat=None)

    def subscribe(self, queues: Sequence[Queue], prefetch: int) -> None:
        with self._address.reachable():
            self._declare([queue for queue in queues if queue not in self._queues])
            if list(queues) != self._queues or prefetch < self._prefetch:
                self._retire_lane()
            self._queues, self._prefetch = list(queues), prefetch
            self._rebalance()

    def poll(self, now: float) -> list[Delivery]:
        with self._address.reachable():
            self._send_acks()
            self._connection.pump()
            if is_upkeep := not self._upkeep_at - _UPKEEP_INTERVAL <= now < self._upkeep_at:
                self._connection.heartbeat_tick()
                if self._lane and self._lane.longest_hold > _RETIRE_AFTER:
                    self._retire_lane()
                if self._custody and self._custody.longest_hold > _RETIRE_AFTER:
                    self._custody.retire()
                    self._retired.append(self._custody)
                    self._custody = None
                for queue in self._custody_queues:
                    self._custody_queue(queue)
                self._upkeep_at = now + _UPKEEP_INTERVAL
            self._rebalance(to_the_full=is_upkeep)
        arrived, self._arrived = self._arrived, []
        return arrived

    def has_peers(self) -> bool:
        with self._address.reachable():
            channel = self._connection.open_channel()
            counts = [
                channel.queue_declare(q.name, passive=True).consumer_count for q in self._queues
            ]
            channel.close()
        anchors = [sum(lane.anchors_on(q.name) for lane in self._retired) for q in self._queues]
        ours = self._consumers_per_queue()
        return any(count > ours + more for count, more in zip(counts, anchors, strict=True))

    def wake_at(self) -> float:
        busy = self._acks or self._arrived or self._connection.has_frames
        return 0.0 if busy else self._upkeep_at

    def sockets(self) -> list[socket]:
        with self._address.reachable():
            return [self._connection.socket]

    def ack(self, delivery: Delivery) -> None:
        if held := self._held.pop(delivery, None):
            self._acks.append(held)

    def commit(self, delivery: Delivery) -> bool:
        if not (held := self._held.get(delivery)):
            return False
        with self._address.reachable():
            self._custody = self._custody or ConsumerChannel(self._connection, self._on_delivery)
            name = self._custody_queue(delivery.queue)
            self._held[delivery] = self._custody.hold_copy(held, name)
            held.lane.settle([held.tag])
            held.lane.sync()
        return True

    def release(self, deliveries: Sequence[Delivery]) -> None:
        # Half of the delivery limit is kept for crashes. A copy starts the count again.
        limits = self._delivery_limits
        if worn := [
            d for d in deliveries if _returns(d) >= limits.get(d.queue, _DELIVERY_LIMIT) // 2
        ]:
            self.park([Parking(delivery, 0, {"redelivered": True}) for delivery in worn], 0)
        released = [self._held.pop(delivery) for delivery in deliveries if delivery in self._held]
        with self._address.reachable():
            for lane, tags in _by_lane(released).items():
                lane.settle((), tags)

    def park(self, parkings: Sequence[Parking], now: float) -> None:
        parkings = [parking for parking in parkings if parking.delivery in self._held]
        self._holdings.park(
            [
                (_source(p.delivery), self._held[p.delivery].original, p.headers, p.until - now)
                for p in parkings
            ]
        )
        for parking in parkings:
            self.ack(parking.delivery)

    def quarantine(self, delivery: Delivery, label: Label) -> None:
        if held := self._held.get(delivery):
            self._holdings.quarantine(
                delivery.queue, held.original, held.content_header, not delivery.defect, label
            )
            self.ack(delivery)

    def close(self) -> None:
        if self._connected:
            with suppress(OSError, amqp.AMQPError):
                self._send_acks()
                if self._custody_queues and not self._held:
                    channel = self._connection.open_channel()
                    for name, _ in self._custody_queues.values():
                        channel.queue_delete(name, if_empty=True)
            self._connected.shut()
            self._connected = None

    def _declare(self, queues: Sequence[Queue]) -> None:
        if not queues:
            return
        channel = self._connection.open_channel()
        try:
            for queue in queues:
                self._declare_one(channel, queue)
                if queue.arguments.get("x-queue-type") == "quorum":
                    self._replicated.add(cut_off_queue(queue.name).name)
                if (limit := queue.arguments.get("x-delivery-limit", -1)) >= 0:
                    self._delivery_limits[queue.name] = limit
        except (amqp.PreconditionFailed, amqp.AccessRefused) as error:
            raise ConfigurationError(f"RabbitMQ refuses queue {queue.name!r}: {error}") from None
        finally:
            channel.close()

    def _declare_one(self, channel: amqp.Channel, queue: Queue) -> None:
        if queue.name in self._replicated:
            queue = structs.replace(queue, type="quorum")
        # An anchor that was a queue's single active consumer would shut out every other.
        is_shared = not queue.arguments.get("x-single-active-consumer")
        if is_shared and queue.arguments.get("x-queue-type") == "quorum":
            self._to_anchor.add(queue.name)
        topology.declare_task_queue(channel, queue)

    def _custody_queue(self, queue: str) -> str:
        """Declared again now and then, or RabbitMQ would take it for abandoned."""
        name, again_at = self._custody_queues.get(
            queue, (topology.own_name("custody", uuid.uuid4().hex), 0.0)
        )
        if time.monotonic() >= again_at:
            channel = self._connection.open_channel()
            self._declare_one(channel, cut_off_queue(queue))
            topology.declare_durable(channel, name, topology.custody_arguments(queue))
            channel.close()
            self._custody_queues[queue] = name, time.monotonic() + _REDECLARE_INTERVAL
        return name

    def _send_acks(self) -> None:
        acks, self._acks = self._acks, []
        for lane, tags in _by_lane(acks).items():
            lane.settle(tags)

    def _share(self) -> int:
        """What is left of the prefetch for the lane that consumes."""
        left = self._prefetch - sum(len(lane.tags) for lane in self._retired)
        return max(left, 0) if self._queues else 0

    def _consumers_per_queue(self) -> int:
        return self._lane.consumers // len(self._queues) if self._lane else 0

    def _rebalance(self, to_the_full: bool = False) -> None:
        for lane in [lane for lane in self._retired if not lane.tags]:
            self._retired.remove(lane)
            lane.close()
        # A consumer's limit cannot be raised, but another consumer can be added. Retired lanes
        # give up their share a message at a time, and each is not worth a consumer of its own.
        least = 1 if to_the_full or not self._retired else max(self._lane_prefetch // 2, 1)
        if self._share() - self._lane_prefetch < least:
            return
        if self._consumers_per_queue() >= MOST_CONSUMERS:
            self._retire_lane()
        if (missing := self._share() - self._lane_prefetch) > 0:
            self._lane = self._lane or ConsumerChannel(self._connection, self._on_delivery)
            self._lane.consume([queue.name for queue in self._queues], missing, self._to_anchor)
            self._lane_prefetch += missing

    def _retire_lane(self) -> None:
        if lane := self._lane:
            self._lane, self._lane_prefetch = None, 0
            self._retired.append(lane)
            lane.retire()

    def _on_delivery(self, delivery: Delivery, held: Held) -> None:
        self._held[delivery] = held
        self._arrived.append(delivery)


def _source(delivery: Delivery) -> str:
    """Back in its own queue, a task that was cut off would start again."""
    return cut_off_queue(delivery.queue).name if delivery.cut_off else delivery.queue


def _returns(delivery: Delivery) -> int:
    count = delivery.message.headers.get("x-delivery-count")
    return count if isinstance(count, int) else 0


def _by_lane(helds: Sequence[Held]) -> dict[ConsumerChannel, list[int]]:
    tags = defaultdict(list)
    for held in helds:
        tags[held.lane].append(held.tag)
    return tags
