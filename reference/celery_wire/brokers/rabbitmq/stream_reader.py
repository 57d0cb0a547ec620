"""Reads a stream to its end without writing to it, which works during an alarm too."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import amqp

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address, Connection

T = TypeVar("T")

_PREFETCH = 100


def on_any_node(address: Address, read: Callable[[Connection], T]) -> T:
    """A node can lack a replica of a stream, and a stream can be replaced under its reader."""

    def attempt() -> T:
        connection = address.connect()
        try:
            return read(connection)
        finally:
            connection.shut()

    with address.reachable():
        for _ in range(len(address.nodes) + 1):
            # RabbitMQ can end the connection with INTERNAL_ERROR if the stream is just deleted.
            with suppress(amqp.ChannelError, amqp.ConsumerCancelled, amqp.InternalError):
                return attempt()
            address.last_good = (address.last_good + 1) % len(address.nodes)
        return attempt()


def read_stream(
    connection: Connection, name: str, bookmark: str | None = None, start: int | str = "first"
) -> Iterator[Any]:
    """Each py-amqp message that this node has of the stream, if there is such a stream.

    A node can be a moment behind the others. To miss nothing, append a message first, and give
    its `message_id` as the `bookmark`.
    """
    channel = connection.open_channel()
    if topology.count_messages(channel, name) is not None:
        arrived: deque[Any] = deque()
        channel.basic_qos(0, _PREFETCH, False)
        channel.basic_consume(name, callback=arrived.append, arguments={"x-stream-offset": start})
        with suppress(TimeoutError):  # It is empty, or else the next round trip fails too.
            connection.wait_until(lambda: arrived)
        while arrived or bookmark:
            connection.wait_until(lambda: arrived)
            while arrived:
                message = arrived.popleft()
                if message.properties.get("message_id") == bookmark:
                    bookmark = None
                yield message
            # RabbitMQ sends what an acknowledgement makes room for before it answers the next
            # method. So if nothing has come by then, there is no more.
            channel.basic_ack(message.delivery_tag, multiple=True)
            channel.basic_qos(0, _PREFETCH, False)
    channel.close()
