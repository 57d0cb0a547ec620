"""RabbitMQ as a broker, for clients and commands. Each call blocks until it is answered."""

from collections.abc import Sequence
from typing import Any

from celery_wire.brokers.base import (
    BeatStore,
    Listener,
    QueueAdmin,
    RevocationStore,
    Subscription,
)
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.admin import RabbitAdmin
from celery_wire.brokers.rabbitmq.beat_store import RabbitBeatStore
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.listener import QueueListener
from celery_wire.brokers.rabbitmq.publications import broadcast_of, publication_of
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.revocations import RabbitRevocations
from celery_wire.protocol.control.requests import REPLY_LIFETIME, reply_exchange
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.settings import Settings


class RabbitBroker:
    """The Broker interface on RabbitMQ."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._address = Address(url, settings.broker_timeout)
        self._replies = reply_exchange(settings.control_exchange)
        self._publisher = Publisher(self._address)
        self._admin = RabbitAdmin(self._address, self._publisher)
        self.admin: QueueAdmin = self._admin
        self.revocations: RevocationStore = RabbitRevocations(self._address, self._publisher)
        self.location = self._address.location

    def publish(self, sends: Sequence[Send]) -> None:
        self._publisher.publish([publication_of(send) for send in sends])

    def beat_store(self, name: str) -> BeatStore:
        return RabbitBeatStore(self._address, self._publisher, name)

    def listen_for_results(self, queue: str) -> Listener:
        def declare(channel: Any) -> None:
            # Not auto-delete, so that results wait while the client reconnects.
            topology.declare_durable(channel, queue, {"x-expires": 86_400_000})

        return QueueListener(self._address, queue, declare)

    def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        publication = broadcast_of(exchange, routing_key, message)
        return None if self._publisher.offer(publication) else 0

    def subscribe(self, exchange: Exchange, pattern: str) -> Subscription:
        return self._inbox(topology.inbox_name(exchange), exchange, pattern)

    def listen_for_replies(self, routing_key: str, seconds: float) -> Listener:
        return self._inbox(f"{routing_key}.{self._replies.name}", self._replies, routing_key)

    def _inbox(self, name: str, exchange: Exchange, binding_key: str) -> QueueListener:
        def declare(channel: Any) -> None:
            topology.declare_inbox(channel, name, exchange, binding_key, REPLY_LIFETIME * 1000)

        return QueueListener(self._address, name, declare, heartbeat=True)

    def purge(self, queue: str) -> int:
        # The longest steps first, so that nothing moves into a queue that is already done.
        names = [*reversed(self._admin.parking_queues(queue)), queue]

        def purge(channel: Any) -> int:
            there = [name for name in names if topology.count_messages(channel, name) is not None]
            return sum(map(channel.queue_purge, there))

        return self._publisher.on_channel(purge)

    def close(self) -> None:
        self._publisher.close()
