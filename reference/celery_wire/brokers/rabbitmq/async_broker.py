"""The AsyncBroker interface on RabbitMQ."""

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from celery_wire.brokers.nonblocking import AttemptStore
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.attempts import RabbitAttempts
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.consumer import RabbitConsumer
from celery_wire.brokers.rabbitmq.failed import FailedWriter
from celery_wire.brokers.rabbitmq.messages import from_amqp
from celery_wire.brokers.rabbitmq.publications import (
    broadcast_of,
    publication_of,
    revocation_record,
)
from celery_wire.errors import SendRefused
from celery_wire.protocol.control.requests import REPLY_LIFETIME
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.kept import Failure
from celery_wire.protocol.safety.revocation import REVOKE_LIFETIME, Revocation
from celery_wire.settings import Settings


class AsyncRabbitBroker:
    """Tasks go out on one connection, replies and events on another, and failures on a third."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._address = Address(url, settings.broker_timeout)
        self._tasks = AsyncPublisher(self._address)
        self._control = AsyncPublisher(self._address)
        self._failures = FailedWriter(self._address, settings.retention)
        self._attempts = RabbitAttempts(self._address, self._tasks)
        self.attempts: AttemptStore = self._attempts

    def consumer(self, worker: str, on_delivery: Callable[[Delivery], None]) -> RabbitConsumer:
        return RabbitConsumer(self._address, self._tasks, on_delivery)

    async def publish(self, sends: Sequence[Send]) -> None:
        await self._tasks.publish([publication_of(send) for send in sends])

    async def reply(self, send: Send) -> None:
        await self._control.offer(publication_of(send))

    async def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        reached = await self._control.offer(broadcast_of(exchange, routing_key, message))
        return None if reached else 0

    async def listen(self, exchange: Exchange, on_message: Callable[[Delivery], None]) -> "Inbox":
        async def open_inbox(name: str) -> Inbox:
            inbox = Inbox(await connect(self._address))
            await inbox.open(name, exchange, on_message)
            return inbox

        name = topology.inbox_name(exchange)
        try:
            return await open_inbox(name)
        except SendRefused:
            # A user who may declare only what Celery does still gets a queue of Celery's form.
            return await open_inbox(name.removeprefix("celery-wire."))

    async def record_revocation(self, revocation: Revocation, latest_due: float) -> float:
        now = time.time()
        await self._tasks.publish([revocation_record(revocation, now)])
        return now + REVOKE_LIFETIME

    async def keep_failed(self, failures: Sequence[Failure]) -> list[str]:
        return await self._failures.keep(failures)

    async def close(self) -> None:
        await self._failures.close()
        await self._attempts.close()
        await self._tasks.close()
        await self._control.close()


class Inbox:
    """The BroadcastListener interface on RabbitMQ: a queue that ends with its connection."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def open(
        self, name: str, exchange: Exchange, on_message: Callable[[Delivery], None]
    ) -> None:
        channel = self._connection.channel()
        channel.on_message = lambda message: on_message(Delivery(from_amqp(message), name))
        try:
            topology.declare_inbox(channel, name, exchange, "", REPLY_LIFETIME * 1000)
            await channel.consume(name, "celery-wire.inbox", {}, no_ack=True)
        except BaseException:
            self.close()
            raise
        channel.on_error = lambda error: self._connection.fail(str(error))

    async def run(self) -> NoReturn:
        await self._connection.wait_lost()

    def close(self) -> None:
        self._connection.fail("the connection was closed")
