"""Publishing on Redis from a worker's main process."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection, ReplyError
from celery_wire.brokers.redis.pushes import push_commands, pushes_of
from celery_wire.brokers.redis.replies import Kind, kind_of
from celery_wire.brokers.transport import OnDemand
from celery_wire.errors import BrokerBlocked
from celery_wire.protocol.routing import Queue, Send


class AsyncPublisher:
    """Publishes over one connection, for any number of callers at once."""

    def __init__(self, endpoint: Endpoint, keys: Keys) -> None:
        self.connection = OnDemand(self._connect)
        self._endpoint = endpoint
        self._keys = keys
        self._bindings = Bindings(keys)

    async def declare(self, queues: Iterable[Queue], again: bool = False) -> None:
        if bindings := self._bindings.missing(queues, again):
            connection = await self.connection.get()
            sent = [connection.send(*c) for each in bindings for c in self._bindings.commands(each)]
            for each in sent:
                await connection.reply(each)
            self._bindings.declared(bindings)

    async def lookup(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key]
        connection = await self.connection.get()
        stored = await connection.execute("SMEMBERS", self._keys.bindings(exchange))
        return self._bindings.queues(exchange, routing_key, stored)

    async def publish(self, sends: Sequence[Send]) -> None:
        connection = await self.connection.get()
        found: dict[tuple[str, str], list[str]] = {}
        pushes = []
        for send in sends:
            if (where := (send.route.exchange, send.route.routing_key)) not in found:
                await self._declare_unless_full(send.route.declare)
                found[where] = await self.lookup(*where)
            pushes += pushes_of(send, found[where], self._keys)
        commands = push_commands(pushes)
        for command, sent in [(command, connection.send(*command)) for command in commands]:
            try:
                await sent
            except ReplyError as error:
                await self._after_error(connection, command, error)
        await connection.replicated()

    async def _connect(self) -> RedisConnection:
        connection = await self._endpoint.connect()
        # A replica takes a broadcast, and does not pass it on. This empty write shows if it is one.
        connection.send("HDEL", self._keys.unacked, "")
        return connection

    async def _declare_unless_full(self, queues: Sequence[Queue]) -> None:
        with suppress(BrokerBlocked):
            await self.declare(queues)

    async def _after_error(
        self, connection: RedisConnection, command: list[Any], error: ReplyError
    ) -> None:
        if kind_of(error) is not Kind.FULL or command[0] != "LPUSH":
            raise self._endpoint.errors.translate(error, is_send=True) from None
        # The task that sends this is acknowledged, which makes room, only once it has been sent.
        _, key, *envelopes = command
        await connection.run(scripts.PUSH_WHEN_FULL, [key, self._keys.unacked], envelopes)
