"""The beat lock on RabbitMQ: an exclusive queue, which is deleted when its connection ends.

Tasks and state are published in one transaction on that connection. So a beat that has lost the
lock cannot send, and one that is killed has published both or neither.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import amqp

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.errors import BrokerUnavailable, SendRefused
from celery_wire.protocol.routing import Send

# The queue holds one message, so a new state replaces the old one.
_LATEST_ONLY = {"x-queue-type": "classic", "x-max-length": 1}
# It overrides the URL's heartbeat. RabbitMQ frees the lock of a beat that hangs within three of
# these intervals.
_HEARTBEAT_SECONDS = 5


class RabbitBeatLock:
    """A BeatLock with a connection of its own, which owns the exclusive queue."""

    def __init__(
        self,
        address: Address,
        publisher: Publisher,
        name: str,
        publication: Callable[[Send], Publication],
    ) -> None:
        self._address = address
        self._publisher = publisher
        self._publication = publication
        self._lock_queue, self._state_queue, self._view_queue = (
            topology.own_name(f"beat.{part}", name) for part in ("lead", "state", "view")
        )
        self._connection: Connection | None = None
        self._channel: Any = None
        self._has_lock = False

    def hold(self) -> tuple[bool, bool]:
        with self._connected() as connection:
            connection.pump()
            connection.heartbeat_tick()
            if self._has_lock:
                return True, True
            try:
                self._channel.queue_declare(self._lock_queue, exclusive=True)
            except amqp.ResourceLocked:
                return False, False
            for name in (self._state_queue, self._view_queue):
                topology.declare_durable(self._channel, name, _LATEST_ONLY)
            self._has_lock = True
            return True, False

    def load(self) -> bytes | None:
        with self._connected():
            return _peek_at(self._channel, self._state_queue)

    def peek(self) -> bytes | None:
        # Reading a message hides it for a moment. So that the lock's holder never misses the state,
        # other processes read a copy in a second queue.
        return self._publisher.on_channel(lambda channel: _peek_at(channel, self._view_queue))

    def commit(self, state: bytes, sends: Sequence[Send]) -> None:
        if not self._has_lock:
            raise BrokerUnavailable("another beat has taken the lock")
        record = Outgoing.of(state, {"content_type": "application/json", "delivery_mode": 2})
        publications = [self._publication(send) for send in sends]
        publications += [
            Publication("", name, record) for name in (self._state_queue, self._view_queue)
        ]
        declarations = {key: declare for each in publications for key, declare in each.needs}
        with self._connected() as connection:
            # An error closes a channel and ends its transaction mode, so each commit has a new one.
            channel = connection.open_channel()
            try:
                for declare in declarations.values():
                    declare(channel)
                channel.tx_select()
                returned: list[str] = []
                channel.events["basic_return"].add(lambda error, *_: returned.append(str(error)))
                for each in publications:
                    channel.basic_publish(each.message, each.exchange, each.routing_key, True)
                channel.tx_commit()
            except amqp.ChannelError as error:
                returned = [str(error)]
            channel.close()
        if returned and sends:
            raise SendRefused(f"RabbitMQ refused: {returned[0]}")
        if returned:
            self.close()
            raise BrokerUnavailable(f"beat's state cannot be stored: {returned[0]}")

    def close(self) -> None:
        connection, self._connection, self._has_lock = self._connection, None, False
        if connection:
            connection.shut()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._address.reachable():
                if self._connection is None:
                    self._connection = self._address.connect(_HEARTBEAT_SECONDS)
                    self._channel = self._connection.open_channel()
                yield self._connection
        except BrokerUnavailable:
            self.close()
            raise


def _peek_at(channel: Any, queue: str) -> bytes | None:
    """The body of the queue's last message, which stays in the queue."""
    if not (count := topology.count_messages(channel, queue)):
        return None
    messages = list(filter(None, (channel.basic_get(queue) for _ in range(count))))
    for message in messages:
        channel.basic_reject(message.delivery_tag, requeue=True)
    return bytes(messages[-1].body) if messages else None
