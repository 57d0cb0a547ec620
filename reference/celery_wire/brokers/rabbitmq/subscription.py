"""Consuming some queues on one connection, with a prefetch that can change (AMQP-011)."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection
from celery_wire.brokers.rabbitmq.consumer_channel import ConsumerChannel, Held

UPKEEP_INTERVAL = 0.5
# Of one channel, on each queue.
MOST_CONSUMERS = 20
# RabbitMQ limits channels. Beyond this many, one consumes in a transaction, which is slower.
_MOST_RETIRED = 32


class QueueSubscription:
    """One channel consumes. Retired ones count against the prefetch until they hold nothing.

    A consumer's limit cannot be changed. To raise the prefetch another consumer is added, and to
    lower it the channel is retired.
    """

    def __init__(
        self,
        connection: AsyncConnection,
        on_message: Callable[[Held], None],
        quorum_queues: Container[str] = (),
        arguments: Mapping[str, dict[str, Any]] = MappingProxyType({}),
    ) -> None:
        self._connection = connection
        self._new_channel = partial(
            ConsumerChannel, connection, on_message, self._top_up, arguments
        )
        self._quorum_queues = quorum_queues
        self._queues: list[str] = []
        self._prefetch = 0
        self._active: ConsumerChannel | None = None
        # The active channel's consumers on each queue, and the sum of their limits.
        self._consumers = self._granted = 0
        self._retired: list[ConsumerChannel] = []
        self._acks: list[Held] = []
        self._single: dict[str, ConsumerChannel] = {}

    def consumers_on(self, queue: str) -> int:
        return self._consumers + sum(each.consumers_on(queue) for each in self._retired)

    def set(self, queues: Sequence[str], prefetch: int) -> None:
        if list(queues) != self._queues or prefetch < self._prefetch:
            self._retire()
        self._queues, self._prefetch = list(queues), prefetch
        self._top_up()

    def set_single(self, queues: Sequence[str], prefetch: int) -> None:
        """For queues whose consumer must not be cancelled. Each gets one, whose limit stays."""
        for queue in self._single.keys() - {*queues}:
            self._retired.append(channel := self._single.pop(queue))
            channel.retire()
        for queue in queues:
            if queue not in self._single and prefetch:
                self._single[queue] = self._new_channel()
                self._single[queue].consume([queue], prefetch, ())

    def make_room_for_waiting(self, queues: Container[str]) -> None:
        for queue, channel in self._single.items():
            if queue in queues:
                channel.make_room_for_waiting(queue)

    def ack(self, held: Held) -> None:
        self._acks.append(held)

    def restore(self, restored: Sequence[Held]) -> None:
        for channel, tags in _by_channel(restored).items():
            channel.restore(tags)
        self._top_up()

    def reject(self, held: Held) -> None:
        held.channel.settle((), rejects=[held.message.tag])
        self._top_up()

    def flush(self) -> None:
        if self._acks:
            acks, self._acks = self._acks, []
            for channel, tags in _by_channel(acks).items():
                channel.settle(tags)
            self._top_up()
        self._connection.flush()

    def upkeep(self) -> None:
        """Call it every UPKEEP_INTERVAL."""
        self.flush()
        if self._active and self._active.has_held_long:
            if len(self._retired) < min(_MOST_RETIRED, self._connection.channel_max // 2):
                self._retire()
            else:
                self._active.begin_transaction()
        for channel in self._single.values():
            if channel.has_held_long:
                channel.begin_transaction()
        self._top_up(to_the_full=True)

    def _missing(self) -> int:
        held = sum(len(channel.tags) for channel in self._retired)
        return self._prefetch - held - self._granted if self._queues else 0

    def _top_up(self, to_the_full: bool = False) -> None:
        # A consumer on another channel would get later messages before those in transit.
        if any(channel.has_messages_in_transit for channel in self._retired):
            return
        for channel in [channel for channel in self._retired if not channel.tags]:
            self._retired.remove(channel)
            channel.close()
        # Retired channels give up their share one message at a time, which is not worth a
        # consumer each time.
        is_gradual = not to_the_full and any(channel.tags for channel in self._retired)
        if self._missing() < (max(self._granted // 2, 1) if is_gradual else 1):
            return
        if self._consumers >= MOST_CONSUMERS:
            self._retire()
        else:
            missing = self._missing()
            self._active = self._active or self._new_channel()
            self._active.consume(self._queues, missing, self._quorum_queues)
            self._consumers, self._granted = self._consumers + 1, self._granted + missing

    def _retire(self) -> None:
        if channel := self._active:
            self._active, self._consumers, self._granted = None, 0, 0
            self._retired.append(channel)
            channel.retire()


def _by_channel(messages: Sequence[Held]) -> dict[ConsumerChannel, list[int]]:
    tags = defaultdict(list)
    for held in messages:
        tags[held.channel].append(held.message.tag)
    return tags
