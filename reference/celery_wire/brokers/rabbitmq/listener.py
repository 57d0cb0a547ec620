"""Reading messages that need no acknowledgement from RabbitMQ."""

from collections.abc import Callable
from typing import Any

from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.messages import from_amqp
from celery_wire.protocol.message import Message


class QueueListener:
    def __init__(self, address: Address, queue: str, declare: Callable[[Any], None]) -> None:
        self._address = address
        self._arrived: list[Message] = []
        with address.reachable():
            self._connection = Connection(address)
            channel = self._connection.open_channel()
            declare(channel)
            channel.basic_consume(
                queue, no_ack=True, callback=lambda raw: self._arrived.append(from_amqp(raw))
            )

    def receive(self, timeout: float) -> list[Message]:
        with self._address.reachable():
            self._connection.pump(0 if self._arrived else timeout)
        arrived, self._arrived = self._arrived, []
        return arrived

    def close(self) -> None:
        self._connection.shut()
