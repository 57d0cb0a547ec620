"""A channel that holds deliveries for as long as their tasks take (SAFE-010).

Up to version 4.2, RabbitMQ closes a channel that leaves a delivery unacknowledged past the
consumer timeout, and gives the task to another worker while it still runs. No consumer can raise
that limit. But an acknowledgement in an open transaction stops the clock, and is undone if the
worker dies. So a channel that has held a delivery for a while is retired: it stops consuming,
acknowledges all that it holds without committing, and commits each one when its task is done.

When a node is lost, a quorum queue takes back what its consumers held, but not what its cancelled
consumers held. So a retired channel keeps a placeholder consumer for those deliveries: one with
the same tag, and with a prefetch limit that they already use up.

A single active consumer would hand its queue to another worker if it were cancelled, and a
temporary queue would be deleted. Their channels use the transaction too, but go on consuming.
"""

import asyncio
import time
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import groupby
from typing import Any

from amqp import spec
from msgspec import Struct

from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection
from celery_wire.brokers.rabbitmq.messages import Incoming

# From 4.3 a consumer names its own timeout, in milliseconds. This is the most that fits 31 bits.
_CONSUMER_ARGUMENTS = {"x-consumer-timeout": 2**31 - 1}
# Seconds. The first is far below any consumer timeout. The second is just below the shortest that
# RabbitMQ supports, since a task that waits for hours keeps a channel for all that time.
_LONG_HOLD, _LONG_WAIT = 1.0, 45.0


class Held(Struct, frozen=True):
    """A message that has not been settled, with the queue and the channel that it came from."""

    channel: "ConsumerChannel"
    queue: str
    message: Incoming


class ConsumerChannel:
    """Consumes until it is retired, and then only settles what it still holds."""

    def __init__(
        self,
        connection: AsyncConnection,
        on_message: Callable[[Held], None],
        on_answered: Callable[[], None],
        arguments: Mapping[str, dict[str, Any]],
    ) -> None:
        """`on_answered` is called when `has_messages_in_transit` becomes false.

        `arguments` has the app's own consumer arguments for each queue.
        """
        # The delivery tags held, with when each arrived, oldest first.
        self.tags: dict[int, float] = {}
        # Those of them that wait for their ETA in the worker.
        self.waiting: set[int] = set()
        self.is_retired = False
        self._is_in_transaction = False
        self._on_message = on_message
        self._on_answered = on_answered
        self._arguments = arguments
        # The consumers that make up for the deliveries that wait, with the limit of each.
        self._extra: dict[str, int] = {}
        self._channel = connection.channel()
        self._channel.on_message = self._deliver
        # RabbitMQ has taken back all that the channel held, which only reconnecting sorts out.
        self._channel.on_error = lambda error: connection.fail(str(error))
        # The queue of each consumer tag.
        self._queues: dict[str, str] = {}
        # The cancels that retire it, and the commits of restores.
        self._unanswered: set[asyncio.Future[bytes]] = set()
        # For quorum queues only: their consumers, each delivery's consumer, and the placeholders.
        self._quorum_consumers: set[str] = set()
        self._holders: dict[int, str] = {}
        self._placeholders: set[str] = set()

    def consumers_on(self, queue: str) -> int:
        tags = self._placeholders if self.is_retired else self._queues
        return sum(self._queues[tag] == queue for tag in tags)

    @property
    def has_held_long(self) -> bool:
        now = time.monotonic()
        return any(
            now - since > (_LONG_WAIT if tag in self.waiting else _LONG_HOLD)
            for tag, since in self.tags.items()
        )

    @property
    def has_messages_in_transit(self) -> bool:
        """Whether any may be on their way to a cancelled consumer, or back to their queue."""
        return bool(self._unanswered)

    def consume(self, queues: Sequence[str], prefetch: int, quorum: Container[str]) -> None:
        self._channel.qos(prefetch)
        for queue in queues:
            tag = self._new_tag(queue)
            if queue in quorum:
                self._quorum_consumers.add(tag)
            self._consume(tag)

    def make_room_for_waiting(self, queue: str) -> None:
        """Keep tasks that wait for their ETA from using up the prefetch of its one queue."""
        if (missing := len(self.waiting) - sum(self._extra.values())) > 0:
            # The sum at least doubles, so there are few consumers however many tasks wait.
            tag = self._new_tag(queue)
            self._extra[tag] = max(missing, sum(self._extra.values()))
            self._channel.qos(self._extra[tag])
            self._consume(tag)
        while self._extra and not self.tags:
            self._channel.cancel(self._extra.popitem()[0])

    def retire(self) -> None:
        self.is_retired = True
        for tag in self._queues:
            self._expect(self._channel.cancel(tag))
        self.begin_transaction()

    def begin_transaction(self) -> None:
        """From now on, keep what is held from reaching the consumer timeout."""
        if not self._is_in_transaction:
            self._is_in_transaction = True
            self._channel.call(spec.Tx.Select)
            self._stop_the_clock()

    def restore(self, tags: Sequence[int]) -> None:
        """A quorum queue puts a transaction's requeues in the order of their consumers."""
        runs = [list(run) for _, run in groupby(sorted(tags), self._holders.get)]
        for run in runs:
            self.settle((), run)

    def settle(
        self, acks: Sequence[int], restores: Sequence[int] = (), rejects: Sequence[int] = ()
    ) -> None:
        if not self._is_in_transaction:
            return self._settle(acks, restores, rejects)
        # Settling would make room for another delivery to a placeholder.
        holders = {self._holders.get(tag) for tag in (*acks, *restores, *rejects)}
        for tag in self._placeholders & holders:
            self._placeholders.remove(tag)
            self._channel.cancel(tag)
        self._channel.call(spec.Tx.Rollback)
        self._settle(acks, restores, rejects)
        committed = self._channel.call(spec.Tx.Commit)
        if restores:
            self._expect(committed)
        return self._stop_the_clock()

    def close(self) -> None:
        self._channel.close()

    def _expect(self, answer: asyncio.Future[bytes]) -> None:
        self._unanswered.add(answer)
        answer.add_done_callback(self._note_answer)

    def _note_answer(self, answer: asyncio.Future[bytes]) -> None:
        self._unanswered.remove(answer)
        if not (self._unanswered or self._channel.error):
            self._on_answered()

    def _new_tag(self, queue: str) -> str:
        tag = f"celery-wire.{self._channel.number}.{len(self._queues)}"
        self._queues[tag] = queue
        return tag

    def _consume(self, tag: str) -> None:
        queue = self._queues[tag]
        self._channel.consume(queue, tag, _CONSUMER_ARGUMENTS | self._arguments.get(queue, {}))

    def _settle(self, acks: Sequence[int], restores: Sequence[int], rejects: Sequence[int]) -> None:
        for tag in (*acks, *restores, *rejects):
            del self.tags[tag]
            self._holders.pop(tag, None)
        for tag in restores:
            self._channel.requeue(tag)
        for tag in rejects:
            self._channel.reject(tag)
        oldest_held = next(iter(self.tags), None)
        run = [tag for tag in acks if oldest_held is None or tag < oldest_held]
        if run:
            self._channel.ack(max(run), multiple=True)
        for tag in set(acks).difference(run):
            self._channel.ack(tag)

    def _stop_the_clock(self) -> None:
        if self.tags:
            self._channel.ack(next(reversed(self.tags)), multiple=True)
        for tag in set(self._holders.values()) - self._placeholders if self.is_retired else ():
            self._channel.qos(1)
            self._consume(tag)
            self._placeholders.add(tag)

    def _deliver(self, message: Incoming) -> None:
        self.tags[message.tag] = time.monotonic()
        if message.consumer_tag in self._quorum_consumers:
            self._holders[message.tag] = message.consumer_tag
        if self._is_in_transaction:
            self._stop_the_clock()
        self._on_message(Held(self, self._queues[message.consumer_tag], message))
