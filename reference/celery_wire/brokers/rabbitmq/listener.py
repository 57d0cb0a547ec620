"""Reading results, replies, control requests or events from a RabbitMQ queue."""

from collections.abc import Callable
from socket import socket
from typing import Any

from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.messages import from_amqp
from celery_wire.protocol.message import Message

_PREFETCH = 1000


class QueueListener:
    """Consumes one queue on its own connection, and acknowledges each message as it returns it."""

    def __init__(
        self, address: Address, queue: str, declare: Callable[[Any], None], heartbeat: bool = False
    ) -> None:
        self._address = address
        self._arrived: list[Any] = []
        with address.reachable():
            self._connection = address.connect(None if heartbeat else 0)
            self._channel = self._connection.open_channel()
            declare(self._channel)
            self._channel.basic_qos(0, _PREFETCH, False)
            # With no_ack, what waits unread in the socket would be lost with the connection.
            self._channel.basic_consume(queue, callback=self._arrived.append)

    def socket(self) -> socket:
        with self._address.reachable():
            return self._connection.socket

    def receive(self, timeout: float) -> list[Message]:
        with self._address.reachable():
            self._connection.pump(0 if self._arrived else timeout)
            self._connection.heartbeat_tick()
            if self._arrived:
                self._channel.basic_ack(self._arrived[-1].delivery_tag, multiple=True)
        messages = [from_amqp(raw) for raw in self._arrived]
        self._arrived.clear()
        return messages

    def close(self) -> None:
        self._connection.shut()
