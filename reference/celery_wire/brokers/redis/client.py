"""Connections to Redis, for the broker and the result backend alike."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from socket import socket
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry
from redis.sentinel import (
    MasterNotFoundError,
    Sentinel,
    SentinelConnectionPool,
    SentinelManagedConnection,
)

from celery_wire.brokers.urls import bad_url, redact, split_urls
from celery_wire.errors import BrokerBlocked, BrokerUnavailable


class Server:
    """A pool of connections to one Redis database, directly or through Sentinel."""

    def __init__(self, what: str, url: str, timeout: float, unavailable: type[Exception]) -> None:
        self.location = redact(url)
        self._what = what
        # A wait for a replica must end before the socket's own timeout does.
        self._replica_timeout_ms = max(int(timeout * 800), 1)
        self._unavailable = unavailable
        first = split_urls(url)[0]
        self.is_replicated = first.startswith("sentinel:")
        if not re.fullmatch(r"/?\d*/?", urlsplit(first).path):
            raise bad_url(what, url, "its path must be a database number")
        try:
            options: dict[str, Any] = {
                "socket_timeout": timeout,
                "socket_connect_timeout": timeout,
                "socket_keepalive": True,
                "max_connections": 2**31,
                **parse_url(re.sub("^sentinel:", "redis:", first)),  # type: ignore[no-untyped-call]
                "protocol": 2,
                # Only the caller knows whether a command may be sent twice.
                "retry": Retry(NoBackoff(), 0),
                # Task ids and queue names come from JSON, which allows lone surrogates.
                "encoding_errors": "surrogatepass",
            }
            if "ssl_cert_reqs" in options:  # Celery's URLs say CERT_REQUIRED.
                options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
            self.pool: Any = (
                _sentinel_pool(url, options)
                if self.is_replicated
                else redis.ConnectionPool(**options)
            )
            self.connection()
        except (TypeError, ValueError, redis.RedisError) as error:
            raise bad_url(what, url, str(error)) from None
        self.database: int = options.get("db", 0)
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


def _sentinel_pool(urls: str, options: dict[str, Any]) -> redis.ConnectionPool:
    """Each new connection asks the sentinels who the master is."""
    nodes = [urlsplit(url) for url in split_urls(urls)]
    named = dict(pair for node in nodes for pair in parse_qsl(node.query))
    if "master_name" not in named:
        raise ValueError("add ?master_name=NAME, as the sentinels know it")
    sentinel_options = {
        # A sentinel that hangs must leave time to ask the next.
        "socket_timeout": options["socket_timeout"] / 5,
        "socket_connect_timeout": options["socket_timeout"] / 5,
        "password": named.get("sentinel_password"),
        "retry": options["retry"],
    }
    addresses = [(node.hostname or "localhost", node.port or 26379) for node in nodes]
    sentinel = Sentinel(addresses, sentinel_kwargs=sentinel_options)
    consumed = ("host", "port", "master_name", "sentinel_password")
    master_options = {name: value for name, value in options.items() if name not in consumed}
    master_options["connection_class"] = _MasterConnection
    return SentinelConnectionPool(named["master_name"], sentinel, **master_options)  # type: ignore[no-untyped-call]


def cause_of(error: Exception) -> str:
    """The text of a redis-py error, without passwords or task arguments."""
    if isinstance(error, MasterNotFoundError):  # Its text lists the options of every connection.
        causes = dict.fromkeys(re.findall(r" - (?:\w+:)?(\w+Error)", str(error)))
        return "no sentinel names a live master" + (f" ({', '.join(causes)})" if causes else "")
    # A pipeline's error quotes the command, and so a task's arguments.
    return re.sub(r"(?s)^Command # .* of pipeline caused error: ", "", str(error))
