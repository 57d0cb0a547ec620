"""Reading one of our streams from its start, and then each record as it comes."""

from collections.abc import Callable
from typing import Any

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection
from celery_wire.brokers.rabbitmq.messages import Incoming

_PREFETCH = 1000


async def follow(
    connection: AsyncConnection,
    stream: tuple[str, dict[str, Any]],
    on_record: Callable[[Incoming], None],
) -> None:
    """Raises SendRefused if RabbitMQ will not have it. A later error ends the connection."""
    channel = connection.channel()

    def on_message(message: Incoming) -> None:
        on_record(message)
        if message.tag % (_PREFETCH // 2) == 0:
            channel.ack(message.tag, multiple=True)

    channel.on_message = on_message
    topology.declare_own(channel, *stream)
    channel.qos(_PREFETCH)
    await channel.consume(stream[0], stream[0], {"x-stream-offset": "first"})
    channel.on_error = lambda error: connection.fail(str(error))
