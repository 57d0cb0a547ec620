"""The broker interface on RabbitMQ."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from celery_wire.brokers.base import Consumer, Listener
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.consumer import RabbitConsumer
from celery_wire.brokers.rabbitmq.listener import QueueListener
from celery_wire.brokers.rabbitmq.messages import to_amqp
from celery_wire.brokers.rabbitmq.publisher import Publication, Publisher
from celery_wire.errors import SendRefused
from celery_wire.protocol.routing import Send
from celery_wire.protocol.text import brief
from celery_wire.settings import Settings


class RabbitBroker:
    def __init__(self, url: str, settings: Settings) -> None:
        self._address = Address(url, settings.broker_timeout)
        self._publisher = Publisher(self._address)
        self.location = self._address.location

    def publish(self, sends: Sequence[Send]) -> None:
        self._publisher.publish([_publication(send) for send in sends])

    def consumer(self, worker: str) -> Consumer:
        return RabbitConsumer(self._address, self._publisher)

    def listen_for_results(self, queue: str) -> Listener:
        def declare(channel: Any) -> None:
            # Not auto-delete, so that results wait while the client reconnects.
            topology.declare_durable(channel, queue, {"x-expires": 86_400_000})

        return QueueListener(self._address, queue, declare)

    def close(self) -> None:
        self._publisher.close()


def _publication(send: Send) -> Publication:
    route = send.route
    for name in (route.exchange, route.routing_key):
        if len(name.encode(errors="surrogatepass")) > 255:
            raise SendRefused(f"{brief(name, 80)} is longer than the 255 bytes that AMQP allows")
    needs = [
        (
            (queue.name, queue.bound_exchange, queue.binding_key),
            partial(topology.declare_task_queue, queue=queue),
        )
        for queue in route.declare
    ]
    return Publication(
        route.exchange, route.routing_key, to_amqp(send.message), route.mandatory, needs
    )
