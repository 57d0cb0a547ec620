"""Non-blocking connections to Redis, on which many commands are in flight at once.

redis-py opens each one: TLS, Sentinel, logging in and choosing the database. Its clients then
send one command, or one pipeline, and wait for the reply, so the socket is taken over from there.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import hiredis
import redis
import redis.asyncio
from redis.asyncio.connection import DefaultParser
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from celery_wire.brokers.redis.client import NO_REPLICA_WAIT
from celery_wire.brokers.redis.options import read_options
from celery_wire.brokers.redis.replies import Errors, KeepsCode, Kind, cause_of, kind_of
from celery_wire.brokers.redis.scripts import Script
from celery_wire.brokers.transport import Connection, future_of_no_concern
from celery_wire.brokers.urls import redact
from celery_wire.errors import CeleryWireError

logger = logging.getLogger(__name__)


class ReplyError(Exception):
    """Redis has answered with an error. `replies.kind_of` says what it means."""


class _Parser(KeepsCode, DefaultParser):  # type: ignore[misc, valid-type]
    pass


class RedisConnection(Connection):
    """One socket. Replies come in the order of the commands."""

    def __init__(self, endpoint: "Endpoint", opened: Any) -> None:
        super().__init__(endpoint.timeout, endpoint.errors.unavailable)
        # Gets what is published to a channel that this connection subscribes to.
        self.on_push: Callable[[list[Any]], None] | None = None
        self._endpoint = endpoint
        self._address = getattr(opened, "host", None), getattr(opened, "port", None)
        self._reader = hiredis.Reader(replyError=ReplyError)
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._scripts: set[str] = set()
        self._replicating: asyncio.Task[None] | None = None
        self._replication_lock = asyncio.Lock()
        # Kept, since the writer closes the socket when it is collected.
        self._writer, opened._writer = opened._writer, None
        self._writer.transport.set_protocol(self)
        self.connection_made(self._writer.transport)

    def send(self, *words: Any) -> asyncio.Future[Any]:
        """The future gives the reply, or raises ReplyError, or says that the connection is lost."""
        future = future_of_no_concern()
        if not self.is_open:
            future.set_exception(self.error())
            return future
        # Task ids and queue names come from JSON, which allows lone surrogates.
        encoded = (w.encode(errors="surrogatepass") if type(w) is str else w for w in words)
        self.write(hiredis.pack_command(tuple(encoded)))  # type: ignore[arg-type]
        self.expect_answer()
        self._waiting.append(future)
        return future

    def send_script(
        self, script: Script, keys: Sequence[str], values: Sequence[Any]
    ) -> asyncio.Future[Any]:
        if script.digest in self._scripts:
            return self.send("EVALSHA", script.digest, len(keys), *keys, *values)
        self._scripts.add(script.digest)
        return self.send("EVAL", script.text, len(keys), *keys, *values)

    async def execute(self, *words: Any) -> Any:
        """Like `send`, but an error reply becomes one of the library's own errors."""
        return await self.reply(self.send(*words))

    async def run(self, script: Script, keys: Sequence[str], values: Sequence[Any]) -> Any:
        try:
            return await self.send_script(script, keys, values)
        except ReplyError as error:
            if not str(error).startswith("NOSCRIPT"):
                raise self._endpoint.errors.translate(error, is_send=True) from None
        return await self.execute("EVAL", script.text, len(keys), *keys, *values)

    async def reply(self, sent: asyncio.Future[Any]) -> Any:
        try:
            return await sent
        except ReplyError as error:
            raise self._endpoint.errors.translate(error, is_send=True) from None

    async def replicated(self) -> None:
        """Under Sentinel, wait until a replica has the writes, or a failover could lose them."""
        if self._endpoint.awaits_replica:
            # All who come while one wait is under way share the next.
            self._replicating = self._replicating or asyncio.create_task(self._await_replica())
            await asyncio.shield(self._replicating)

    async def _await_replica(self) -> None:
        async with self._replication_lock:
            self._replicating = None
            try:
                await self._ask_for_replica()
            except ReplyError as error:
                if kind_of(error) is not Kind.MISCONFIGURED:
                    raise self._endpoint.errors.translate(error, is_send=False) from None
                if self._endpoint.awaits_replica:
                    logger.warning(NO_REPLICA_WAIT, cause_of(error))
                self._endpoint.awaits_replica = False
            if not self.is_open:
                raise self.error()

    async def _ask_for_replica(self) -> None:
        role, _, replicas, *_ = await self.send("ROLE")
        if role == b"master" and replicas:
            # This wait must end before the connection counts as silent.
            if not await self.send("WAIT", 1, max(int(self.timeout * 800), 1)):
                self.fail("no replica has confirmed the write")
        # A master is alone after a failover, but so is the one that has just been replaced.
        elif await self._endpoint.master() != self._address:
            self._endpoint.disconnect("the sentinels have chosen another master")

    def awaits_answer(self) -> bool:
        return bool(self._waiting)

    def fail_requests(self) -> None:
        while self._waiting:
            if not (future := self._waiting.popleft()).done():
                future.set_exception(self.error())

    def data_received(self, data: bytes) -> None:
        self.note_progress()
        self._reader.feed(data)
        try:
            while self.is_open and (reply := self._reader.gets()) is not False:
                self._on_reply(reply)
        except hiredis.ProtocolError as error:
            self.fail(str(error))

    def _on_reply(self, reply: Any) -> None:
        if self.on_push and type(reply) is list and reply[0] in (b"message", b"pmessage"):
            return self.on_push(reply)
        is_error = isinstance(reply, ReplyError)
        if is_error and kind_of(reply) is Kind.DEMOTED:
            return self._endpoint.disconnect(cause_of(reply))
        if not self._waiting:
            return self.fail(str(reply)[:200])
        self.note_answer()
        if is_error:
            self._scripts.clear()  # Redis may not have kept the script that it refused.
        if not (future := self._waiting.popleft()).done():
            (future.set_exception if is_error else future.set_result)(reply)
        return None


class Endpoint:
    """Where a Redis database is, and the connections that are open to it."""

    def __init__(self, what: str, url: str, timeout: float, unavailable: type[Exception]) -> None:
        self.timeout = timeout
        self._options = read_options(what, url, timeout)
        self._connections: WeakSet[RedisConnection] = WeakSet()
        self.location, self.database = redact(url), self._options.database
        self.errors = Errors(what, self.location, unavailable)
        self.sentinels = self._options.sentinels
        self.awaits_replica = self.sentinels is not None

    def disconnect(self, cause: str) -> None:
        """After a failover. A connection that only reads or subscribes would never notice one."""
        for connection in list(self._connections):
            connection.fail(cause)

    async def master(self) -> tuple[str, int]:
        assert self.sentinels
        options = self.sentinels.connection | {"retry": Retry(NoBackoff(), 0)}
        sentinels: Any = Sentinel(
            self.sentinels.addresses, self.sentinels.min_others, sentinel_kwargs=options
        )
        try:
            host, port = await sentinels.discover_master(self.sentinels.master_name)
        except (redis.RedisError, OSError) as error:
            raise self.errors.translate(error, is_send=False) from None
        finally:
            for client in sentinels.sentinels:
                await client.aclose()
        return host, port

    async def connect(self) -> RedisConnection:
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        connection = await self._connect()
        # redis-py uses `wait_for`, which in Python 3.11 drops a cancellation that comes as it ends.
        if task.cancelling() > cancellations:
            connection.fail("the connection was closed")
            raise asyncio.CancelledError
        return connection

    async def _connect(self) -> RedisConnection:
        """With a list of URLs, to the server that answered last, or else to the next that does."""
        try:
            if not (nodes := self._options.nodes):
                return await self._connect_to(await self.master() if self.sentinels else None)
            *others, last = nodes.in_order()
            for address in others:
                with suppress(redis.ConnectionError, redis.TimeoutError, OSError):
                    return await self._connect_to(address)
            return await self._connect_to(last)
        except (redis.RedisError, OSError) as error:
            if isinstance(error, CeleryWireError):
                raise
            raise self.errors.translate(error, is_send=False) from None

    async def _connect_to(self, address: tuple[str, int] | None) -> RedisConnection:
        options = self._options.connection | {"retry": Retry(NoBackoff(), 0)}
        options.pop("max_connections", None)
        if address:
            options["host"], options["port"] = address
        kind: Any = redis.asyncio.Connection
        if self._options.is_unix_socket:
            kind = redis.asyncio.UnixDomainSocketConnection
        elif self._options.uses_tls:
            kind = redis.asyncio.SSLConnection
        opened = kind(**options, parser_class=_Parser)
        await opened.connect()
        if address and (nodes := self._options.nodes) and address != nodes.current:
            # Claims, leases and reports of changes must all be on one server.
            nodes.current = address
            self.disconnect("another server of the list has taken its place")
        self._connections.add(connection := RedisConnection(self, opened))
        return connection
