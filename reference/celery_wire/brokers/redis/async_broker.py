"""The AsyncBroker interface on Redis."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from celery_wire.brokers.nonblocking import AttemptStore, Offload
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.async_publisher import AsyncPublisher
from celery_wire.brokers.redis.consumer import RedisConsumer
from celery_wire.brokers.redis.envelopes import Envelopes
from celery_wire.brokers.redis.kept import keep_arguments
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection
from celery_wire.brokers.redis.pushes import broadcast_command
from celery_wire.brokers.redis.revocations import record_arguments
from celery_wire.brokers.transport import OnDemand
from celery_wire.concurrency import first_of
from celery_wire.errors import BrokerBlocked, BrokerMisconfigured, BrokerUnavailable, EncodeError
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.attempts import ATTEMPTS_LIFETIME, AttemptsRecord
from celery_wire.protocol.safety.kept import Failure
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.settings import Settings

_PING_INTERVAL = 5
_RETRY_PAUSE = 0.25


class AsyncRedisBroker:
    """Tasks go out on one connection, replies and events on another, and failures on a third."""

    def __init__(self, url: str, settings: Settings, offload: Offload) -> None:
        self._settings = settings
        self._offload = offload
        self._endpoint = Endpoint("broker", url, settings.broker_timeout, BrokerUnavailable)
        self._keys = Keys(settings)
        self._tasks = AsyncPublisher(self._endpoint, self._keys)
        self._control = AsyncPublisher(self._endpoint, self._keys)
        self._failures = OnDemand(self._endpoint.connect)
        self.attempts: AttemptStore = RedisAttempts(self._tasks.connection, self._keys)

    def consumer(self, worker: str, on_delivery: Callable[[Delivery], None]) -> RedisConsumer:
        return RedisConsumer(
            self._endpoint, self._tasks, self._settings, self._offload, worker, on_delivery
        )

    async def publish(self, sends: Sequence[Send]) -> None:
        await self._tasks.publish(sends)

    async def reply(self, send: Send) -> None:
        await self._control.publish([send])

    async def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int:
        words = broadcast_command(
            self._keys, self._endpoint.database, exchange, routing_key, message
        )
        connection = await self._control.connection.get()
        with _optional():
            return int(await connection.execute(*words))

    async def listen(
        self, exchange: Exchange, on_message: Callable[[Delivery], None]
    ) -> "ChannelSubscription":
        envelopes = Envelopes(self._settings.limits, self._offload)
        subscription = ChannelSubscription(await self._endpoint.connect(), envelopes, on_message)
        await subscription.open(self._keys.channel_pattern(self._endpoint.database, exchange.name))
        return subscription

    async def record_revocation(self, revocation: Revocation, latest_due: float) -> float:
        connection = await self._tasks.connection.get()
        arguments = record_arguments(self._keys, revocation, max(time.time(), latest_due))
        until = float(await connection.run(scripts.RECORD_REVOCATION, *arguments))
        await connection.replicated()
        return until

    async def keep_failed(self, failures: Sequence[Failure]) -> list[str]:
        connection = await self._failures.get()

        async def keep(failure: Failure) -> str | None:
            try:
                arguments = keep_arguments(self._keys, failure, self._settings.retention)
            except EncodeError as error:
                return f"its headers {error}"
            if await connection.run(scripts.KEEP_FAILED, *arguments):
                return None
            return "it is over failed_max_bytes, or over a tenth of the memory that Redis has free"

        return [cause for cause in await asyncio.gather(*map(keep, failures)) if cause]

    async def close(self) -> None:
        self._failures.close()
        self._tasks.connection.close()
        self._control.connection.close()


@contextmanager
def _optional() -> Iterator[None]:
    """Tasks run without events and control commands, so a user need not be allowed any channel."""
    try:
        yield
    except BrokerMisconfigured as error:
        raise BrokerBlocked(*error.args) from None


class RedisAttempts:
    """The AttemptStore interface on Redis: for each message, its attempts less one."""

    def __init__(self, connection: OnDemand[RedisConnection], keys: Keys) -> None:
        self._connection = connection
        self._keys = keys
        self._to_delete_again: list[str] = []

    async def read(self, fingerprints: Sequence[str]) -> list[int]:
        connection = await self._connection.get()
        counts = await connection.execute("MGET", *map(self._keys.attempts, fingerprints))
        return [int(count) + 1 if count and count.isdigit() else 0 for count in counts]

    def write(self, record: AttemptsRecord) -> bool:
        if connection := self._connection.current:
            ended, self._to_delete_again = [*self._to_delete_again, *record.ended], []
            keys = [self._keys.attempts(name) for name in (*ended, *record.started)]
            values = len(ended), ATTEMPTS_LIFETIME
            sent = connection.send("EVAL", scripts.COUNT_ATTEMPTS.text, len(keys), *keys, *values)
            if ended:
                sent.add_done_callback(partial(self._on_written, ended))
            connection.flush()
        return connection is not None

    def _on_written(self, ended: list[str], sent: asyncio.Future[Any]) -> None:
        """A count that stays behind would be taken for a crash of its task."""
        if not sent.cancelled() and sent.exception():
            if not self._to_delete_again:
                sent.get_loop().call_later(_RETRY_PAUSE, self.write, AttemptsRecord([], []))
            self._to_delete_again = [*self._to_delete_again, *ended][-scripts.MESSAGES_A_SCRIPT :]

    async def sync(self) -> None:
        await (await self._connection.get()).execute("PING")


class ChannelSubscription:
    """The BroadcastListener interface on Redis."""

    def __init__(
        self,
        connection: RedisConnection,
        envelopes: Envelopes,
        on_message: Callable[[Delivery], None],
    ) -> None:
        self._connection = connection
        self._envelopes = envelopes
        self._on_message = on_message
        self._arrived: asyncio.Queue[bytes] = asyncio.Queue()
        connection.on_push = lambda push: self._arrived.put_nowait(push[-1])

    async def open(self, pattern: str) -> None:
        try:
            with _optional():
                await self._connection.execute("PSUBSCRIBE", pattern)
        except BaseException:
            self.close()
            raise

    async def run(self) -> NoReturn:
        await first_of(self._connection.wait_lost(), self._pass_on(), self._ping())

    def close(self) -> None:
        self._connection.fail("the connection was closed")

    async def _pass_on(self) -> NoReturn:
        while True:
            raw = await self._arrived.get()
            small = self._envelopes.unwrap_small(raw, "")
            self._on_message(small or await self._envelopes.unwrap(raw, ""))

    async def _ping(self) -> NoReturn:
        """Silence is noticed only while an answer is awaited."""
        while True:
            await asyncio.sleep(_PING_INTERVAL)
            self._connection.send("PING")
