"""A broker that is read at one URL and written at another, as Celery's can be.

Tasks, control requests, replies and events are sent to the write URL. All that concerns a message
that a worker has received stays at the read URL: parking, quarantine, failed tasks, attempts,
revokes and pauses.
"""

from collections.abc import Callable, Sequence

from celery_wire.brokers.base import BeatStore, Broker, Listener, Subscription
from celery_wire.brokers.nonblocking import AsyncBroker, BroadcastListener, Consumer
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.kept import Failure
from celery_wire.protocol.safety.revocation import Revocation


class ReadWriteBroker:
    """The Broker interface on two URLs."""

    def __init__(self, reader: Broker, writer: Broker) -> None:
        self._reader = reader
        self._writer = writer
        self.location = reader.location
        self.revocations = reader.revocations
        self.admin = reader.admin

    def publish(self, sends: Sequence[Send]) -> None:
        self._writer.publish(sends)

    def beat_store(self, name: str) -> BeatStore:
        return self._writer.beat_store(name)

    def listen_for_results(self, queue: str) -> Listener:
        return self._reader.listen_for_results(queue)

    def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        return self._writer.broadcast(exchange, routing_key, message)

    def subscribe(self, exchange: Exchange, pattern: str) -> Subscription:
        return self._reader.subscribe(exchange, pattern)

    def listen_for_replies(self, routing_key: str, seconds: float) -> Listener:
        return self._writer.listen_for_replies(routing_key, seconds)

    def purge(self, queue: str) -> int:
        return self._reader.purge(queue)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class AsyncReadWriteBroker:
    """The AsyncBroker interface on two URLs."""

    def __init__(self, reader: AsyncBroker, writer: AsyncBroker) -> None:
        self._reader = reader
        self._writer = writer
        self.attempts = reader.attempts

    def consumer(self, worker: str, on_delivery: Callable[[Delivery], None]) -> Consumer:
        return self._reader.consumer(worker, on_delivery)

    async def publish(self, sends: Sequence[Send]) -> None:
        await self._writer.publish(sends)

    async def reply(self, send: Send) -> None:
        await self._writer.reply(send)

    async def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int | None:
        return await self._writer.broadcast(exchange, routing_key, message)

    async def listen(
        self, exchange: Exchange, on_message: Callable[[Delivery], None]
    ) -> BroadcastListener:
        return await self._reader.listen(exchange, on_message)

    async def record_revocation(self, revocation: Revocation, latest_due: float) -> float:
        return await self._reader.record_revocation(revocation, latest_due)

    async def keep_failed(self, failures: Sequence[Failure]) -> list[str]:
        return await self._reader.keep_failed(failures)

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()
