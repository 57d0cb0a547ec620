"""The two queues that hold the start records of one connection of one worker (SAFE-008).

A record that nobody holds goes from the running queue to the grace queue, and after the grace
period to the cut-off queue. A worker that reconnects in time deletes both, and makes new ones.
The old ones may be on a node that is down.
"""

import asyncio
import uuid
from contextlib import suppress
from datetime import datetime
from typing import Any

from celery_wire.brokers.nonblocking import GRACE_SECONDS
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import is_lasting
from celery_wire.errors import BrokerUnavailable, SendRefused

# Milliseconds. A copy that is held does not expire. One that nobody holds does, after this long.
_UNHELD_TTL = 2000
_UNUSED_QUEUE_TTL = 7 * 86_400_000
# Seconds between attempts to delete queues that do not answer.
_DELETE_PAUSE = 1
# RabbitMQ gives the time of a dead letter in whole seconds.
_TIME_RESOLUTION = 1


class RecordQueues:
    """A running queue and a grace queue, each with a fanout exchange of its own name."""

    def __init__(self) -> None:
        name = uuid.uuid4().hex
        self.running, self.grace = (topology.own_name(kind, name) for kind in ("running", "grace"))

    async def declare(self, connection: AsyncConnection) -> None:
        channel = connection.channel()
        for name, ttl, dead_letters in (
            (self.grace, GRACE_SECONDS * 1000, topology.CUT_OFF_EXCHANGE),
            (self.running, _UNHELD_TTL, self.grace),
        ):
            arguments = {
                "x-queue-type": "classic",
                "x-message-ttl": ttl,
                "x-dead-letter-exchange": dead_letters,
                "x-expires": _UNUSED_QUEUE_TTL,
            }
            topology.declare_durable(channel, name, arguments)
            # The exchange goes when its queue does, so it must not be made without one.
            channel.exchange_declare(name, "fanout", durable=True, auto_delete=True)
            channel.queue_bind(name, name, "")
        await channel.close()

    async def delete(self, connection: AsyncConnection) -> None:
        channel = connection.channel()
        channel.queue_delete(self.running)
        channel.queue_delete(self.grace)
        await channel.close()


async def delete_eventually(address: Address, unused: list[RecordQueues]) -> None:
    """Empty the list, on a connection of its own, which a queue that does not answer can end."""
    while unused:
        with suppress(BrokerUnavailable):
            connection = await connect(address)
            try:
                for queues in unused[::-1]:
                    if await _try_to_delete(connection, queues):
                        unused.remove(queues)
                await connection.close()
            finally:
                connection.fail("the connection was closed")
        if unused:
            await asyncio.sleep(_DELETE_PAUSE)


async def _try_to_delete(connection: AsyncConnection, queues: RecordQueues) -> bool:
    """False if it is worth another try."""
    try:
        await queues.delete(connection)
    except SendRefused as error:
        return is_lasting(error)
    return True


def grace_left(headers: dict[str, Any]) -> tuple[str, float] | None:
    """For a record that a policy's `message-ttl` let out early: its grace queue, and the seconds.

    RabbitMQ lists the queues that a dead letter has left in `x-death`, the latest first.
    """
    match headers.get("x-death"):
        case [{"queue": str(grace), "time": datetime() as left}, {"time": datetime() as came}, *_]:
            seconds = GRACE_SECONDS - (left - came).total_seconds()
            return (grace, min(seconds, GRACE_SECONDS)) if seconds > _TIME_RESOLUTION else None
    return None


async def is_deleted(address: Address, grace_queue: str) -> bool:
    """Whether its worker has come back. A queue that does not answer is not deleted."""
    with suppress(BrokerUnavailable):
        connection = await connect(address)
        try:
            await connection.channel().queue_declare(grace_queue, passive=True)
        except SendRefused as error:
            return "NOT_FOUND - no queue" in str(error)
        finally:
            await connection.close()
    return False
