"""Connections to Redis, for the broker and the result backend alike."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from socket import socket
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry
from redis.sentinel import (
    MasterNotFoundError,
    Sentinel,
    SentinelConnectionPool,
    SentinelManagedConnection,
)

from celery_wire.brokers.redis.options import Options, read_options
from celery_wire.brokers.urls import bad_url, redact
from celery_wire.errors import BrokerBlocked, BrokerUnavailable


class Server:
    """A pool of connections to one Redis database, directly or through Sentinel."""

    def __init__(self, what: str, url: str, timeout: float, unavailable: type[Exception]) -> None:
        self.location = redact(url)
        self._what = what
        # A wait for a replica must end before the socket's own timeout does.
        self._replica_timeout_ms = max(int(timeout * 800), 1)
        self._unavailable = unavailable
        options = read_options(what, url, timeout)
        self.is_replicated = options.sentinels is not None
        self.database = options.database
        try:
            self.pool: Any = _pool(options)
            self.connection()
        except (TypeError, ValueError, redis.RedisError) as error:
            raise bad_url(what, url, str(error)) from None
        self.client: Any = redis.Redis(connection_pool=self.pool)

    def connection(self) -> Any:
        """A connection outside the pool, not yet open."""
        return self.pool.connection_class(**self.pool.connection_kwargs)

    def execute(self, commands: Sequence[Sequence[Any]]) -> None:
        """Send commands that write, and wait until a replica, if there is one, has them."""
        # WAIT covers only the writes of its own connection, so one connection is held throughout.
        connection = self.pool.get_connection()
        try:
            for command in commands:
                connection.send_command(*command, check_health=False)
            for _ in commands:
                connection.read_response()
            self.await_replica(connection)
        except BaseException:
            connection.disconnect()
            raise
        finally:
            self.pool.release(connection)

    def await_replica(self, connection: Any) -> None:
        """Under Sentinel, wait until a replica has what this connection wrote.

        Replication is asynchronous, so a failover could otherwise lose it.
        """
        if not self.is_replicated:
            return
        connection.send_command("ROLE", check_health=False)
        role, _, replicas, *_ = connection.read_response()
        if role == b"master" and replicas:
            connection.send_command("WAIT", 1, self._replica_timeout_ms, check_health=False)
            if not connection.read_response():
                raise redis.TimeoutError("no replica has confirmed the write")
        # A master has no replicas just after a failover, but neither has the master that was
        # replaced. Only the sentinels can tell the two apart.
        elif self.pool.get_master_address() != (connection.host, connection.port):
            raise redis.ConnectionError("the sentinels have chosen another master")

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Turn redis-py's errors into ours, which name the server without its password."""
        try:
            yield
        except (redis.RedisError, OSError) as error:
            full = isinstance(error, OutOfMemoryError) and self._unavailable is BrokerUnavailable
            kind = BrokerBlocked if full else self._unavailable
            raise kind(
                f"cannot use the {self._what} at {self.location}: {cause_of(error)}"
            ) from None

    def close(self) -> None:
        self.pool.disconnect()


def socket_of(connection: Any) -> socket | None:
    """The socket of a redis-py connection, or None while it is closed.

    The worker waits on it together with other sockets, and redis-py has no public way to get it.
    """
    return connection._sock  # type: ignore[no-any-return]


class _MasterConnection(SentinelManagedConnection):
    """A connection to the master that asks the sentinels for its address each time it connects."""

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        # On a closed connection, redis-py would skip the sentinels and use the last address, or
        # localhost:6379. On an open one, `connect` does nothing.
        self.connect()  # type: ignore[no-untyped-call]
        super().send_packed_command(command, check_health)  # type: ignore[no-untyped-call]


def _pool(options: Options) -> redis.ConnectionPool:
    # Only the caller knows whether a command may be sent twice.
    no_retry = {"retry": Retry(NoBackoff(), 0)}
    arguments: dict[str, Any] = {"max_connections": 2**31, **options.connection, **no_retry}
    if not (found_by := options.sentinels):
        kind = redis.SSLConnection if options.uses_tls else redis.Connection
        return redis.ConnectionPool(connection_class=kind, **arguments)
    # Each new connection asks the sentinels who the master is.
    sentinel = Sentinel(found_by.addresses, sentinel_kwargs=found_by.connection | no_retry)
    arguments["connection_class"] = _MasterConnection
    return SentinelConnectionPool(found_by.master_name, sentinel, **arguments)  # type: ignore[no-untyped-call]


def cause_of(error: Exception) -> str:
    """The text of a redis-py error, without passwords or task arguments."""
    if isinstance(error, MasterNotFoundError):  # Its text lists the options of every connection.
        causes = dict.fromkeys(re.findall(r" - (?:\w+:)?(\w+Error)", str(error)))
        return "no sentinel names a live master" + (f" ({', '.join(causes)})" if causes else "")
    # A pipeline's error quotes the command, and so a task's arguments.
    return re.sub(r"(?s)^Command # .* of pipeline caused error: ", "", str(error))
