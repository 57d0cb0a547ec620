"""A channel that holds deliveries, for as long as their tasks take.

Up to version 4.2, RabbitMQ closes a channel that leaves a delivery unacknowledged past the
consumer timeout, and gives the task to another worker while it still runs. No consumer can raise
that limit. But an acknowledgement in an open transaction stops the clock, and is undone if the
worker dies. So a lane that has held a delivery for a while stops consuming, acknowledges all
that it holds without committing, and commits each one when its task is done.

When a node is lost, a quorum queue takes back what its consumers held, but not what its cancelled
consumers held. So a retired lane anchors those: it consumes again under the same tag, with a limit
that is already used up.
"""

import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from celery_wire.brokers.rabbitmq.connection import Connection
from celery_wire.brokers.rabbitmq.messages import Outgoing, copied_properties, from_amqp
from celery_wire.errors import DecodeError
from celery_wire.protocol.encoding import check_depth
from celery_wire.protocol.message import HEADER_DEPTH_LIMIT, Delivery
from celery_wire.protocol.routing import from_its_queue

# From 4.3 a consumer names its own timeout, in milliseconds. This is the most that fits 31 bits.
_CONSUMER_ARGUMENTS = {"x-consumer-timeout": 2**31 - 1}


class Held(Struct, frozen=True):
    lane: "ConsumerChannel"
    tag: int
    original: Any
    content_header: bytes


class ConsumerChannel:
    def __init__(
        self, connection: Connection, on_delivery: Callable[[Delivery, Held], None]
    ) -> None:
        self._connection = connection
        self._on_delivery = on_delivery
        self._channel = connection.open_channel()
        self._consumers: dict[str, Callable[[Any], None]] = {}
        # The delivery tags held, with when each arrived, oldest first.
        self.tags: dict[int, float] = {}
        self._shielded = False
        # For quorum queues only: each consumer's queue, and each delivery's consumer.
        self._quorum_queues: dict[str, str] = {}
        self._holders: dict[int, str] = {}
        self._anchors: set[str] = set()

    def anchors_on(self, queue: str) -> int:
        return sum(self._quorum_queues[tag] == queue for tag in self._anchors)

    @property
    def consumers(self) -> int:
        return len(self._consumers)

    @property
    def longest_hold(self) -> float:
        return time.monotonic() - next(iter(self.tags.values())) if self.tags else 0.0

    def hold_copy(self, held: Held, queue: str) -> Held:
        """Put a copy in a queue that nobody else reads, and take it straight out again."""
        original = held.original
        copy = Outgoing.of(original.body or b"", copied_properties(original, {}))
        self._channel.basic_publish(copy, "", queue)
        if (taken := self._channel.basic_get(queue)) is None:
            raise ConnectionResetError(f"the queue {queue} lost a message")
        self.tags[taken.delivery_tag] = time.monotonic()
        return Held(self, taken.delivery_tag, original, held.content_header)

    def consume(self, queues: Sequence[str], prefetch: int, quorum: Container[str]) -> None:
        # The limit is for each consumer, as RabbitMQ 4.3 has no other.
        self._channel.basic_qos(0, min(prefetch, 65535), False)
        for queue in queues:
            tag = f"celery-wire.{self._channel.channel_id}.{len(self._consumers)}"
            self._consumers[tag] = partial(self._deliver, queue)
            if queue in quorum:
                self._quorum_queues[tag] = queue
            self._start_consumer(queue, tag)

    def retire(self) -> None:
        """Stop consuming, and shield what is held from the consumer timeout."""
        for tag in self._consumers:
            self._cancel(tag)
        self._channel.tx_select()
        self._shielded = True
        self._shield()
        self._anchor()

    def settle(self, acks: Sequence[int], releases: Sequence[int] = ()) -> None:
        if self._shielded:
            # Settling would make room for another delivery.
            for anchor in self._anchors & {self._holders.get(tag) for tag in (*acks, *releases)}:
                self._cancel(anchor)
            self._shielded = False
            self._channel.tx_rollback()
            self.settle(acks, releases)
            self._channel.tx_commit()
            self._shielded = True
            self._shield()
            self._anchor()
            return
        for tag in (*acks, *releases):
            del self.tags[tag]
            self._holders.pop(tag, None)
        for tag in releases:
            self._channel.basic_reject(tag, requeue=True)
        oldest_held = next(iter(self.tags), None)
        run = [tag for tag in acks if oldest_held is None or tag < oldest_held]
        if run:
            self._channel.basic_ack(max(run), multiple=True)
        for tag in set(acks).difference(run):
            self._channel.basic_ack(tag)

    def sync(self) -> None:
        """Return once RabbitMQ has acted on all that was sent on this channel."""
        self._channel.basic_qos(0, 1, False)

    def close(self) -> None:
        self._channel.close()

    def _start_consumer(self, queue: str, tag: str) -> None:
        callback = self._consumers[tag]
        self._channel.basic_consume(queue, tag, callback=callback, arguments=_CONSUMER_ARGUMENTS)

    def _cancel(self, tag: str) -> None:
        self._channel.basic_cancel(tag)
        self._anchors.discard(tag)
        # A quorum queue's last deliveries can follow the cancel.
        self._channel.callbacks[tag] = self._consumers[tag]

    def _anchor(self) -> None:
        for tag in set(self._holders.values()) - self._anchors:
            self._channel.basic_qos(0, 1, False)
            self._start_consumer(self._quorum_queues[tag], tag)
            self._anchors.add(tag)

    def _shield(self) -> None:
        for tag in self.tags:
            self._channel.basic_ack(tag)

    def _deliver(self, queue: str, message: Any) -> None:
        info = message.delivery_info
        content_header, defect = self._connection.content_headers[self._channel.channel_id]
        tag = info["delivery_tag"]
        self.tags[tag] = time.monotonic()
        if info["consumer_tag"] in self._quorum_queues:
            self._holders[tag] = info["consumer_tag"]
        if self._shielded:
            self._channel.basic_ack(tag)
        plain = from_amqp(message)
        # Each level of a header takes five bytes at least.
        if len(content_header) > 5 * HEADER_DEPTH_LIMIT:
            try:
                check_depth(plain.headers, HEADER_DEPTH_LIMIT)
            except DecodeError as error:
                defect = f"unreadable headers: {error}"
        redelivered = info["redelivered"] or bool(plain.headers.get("redelivered"))
        self._on_delivery(
            from_its_queue(
                Delivery(plain, queue, info["exchange"], info["routing_key"], redelivered, defect)
            ),
            Held(self, tag, message, content_header),
        )
