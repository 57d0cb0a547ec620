"""Blocking connections to Redis, for the broker and the result backend alike."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from socket import socket
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection, DefaultParser
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool, SentinelManagedConnection

from celery_wire.brokers.redis.options import Nodes, Options, read_options
from celery_wire.brokers.redis.replies import Errors, KeepsCode, Kind, cause_of, kind_of
from celery_wire.brokers.urls import bad_url, redact

logger = logging.getLogger(__name__)

NO_REPLICA_WAIT = "Writes do not wait for a replica, so a failover can lose them: %s"
# A connection that reads or broadcasts asks this often whether its server is still the primary.
_ROLE_INTERVAL = 5
# Before 5.3, redis-py's pools require the name of a command. Later ones warn of it.
_COMMAND_NAME = ("_",) if redis.VERSION < (5, 3) else ()


class Server:
    """A pool of connections to one Redis database, directly or through Sentinel."""

    def __init__(self, what: str, url: str, timeout: float, unavailable: type[Exception]) -> None:
        self.location = redact(url)
        self._errors = Errors(what, self.location, unavailable)
        # A wait for a replica must end before the socket's own timeout does.
        self._replica_timeout_ms = max(int(timeout * 800), 1)
        options = read_options(what, url, timeout)
        self._awaits_replica = options.sentinels is not None
        self.database = options.database
        try:
            self.pool: Any = _pool(options)
            self.connection()
        except (TypeError, ValueError, redis.RedisError) as error:
            raise bad_url(what, url, str(error)) from None
        self.client: Any = _Client(connection_pool=self.pool)

    def connection(self) -> Any:
        """A connection outside the pool, not yet open."""
        return self.pool.connection_class(**self.pool.connection_kwargs)

    def take_connection(self) -> Any:
        """An open connection of the pool, which the caller releases."""
        return self.pool.get_connection(*_COMMAND_NAME)

    def execute(self, commands: Sequence[Sequence[Any]]) -> None:
        """Send commands that write, and wait until a replica, if there is one, has them."""
        # WAIT covers only the writes of its own connection, so one connection is held throughout.
        connection = self.take_connection()
        try:
            if refused := _send_all(connection, commands):
                connection.disconnect()
                self.pool.disconnect(inuse_connections=False)
                refused = _send_all(connection, [command for command, _ in refused])
            if refused:
                raise refused[0][1]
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
        try:
            if self._awaits_replica:
                self._await_replica(connection)
        except redis.ResponseError as error:
            if kind_of(error) is not Kind.MISCONFIGURED:
                raise
            logger.warning(NO_REPLICA_WAIT, cause_of(error))
            self._awaits_replica = False

    def _await_replica(self, connection: Any) -> None:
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
    def reachable(self, is_send: bool = False) -> Iterator[None]:
        """Turn redis-py's errors into ours. Only with `is_send` can that be SendRefused."""
        try:
            yield
        except (redis.RedisError, OSError) as error:
            if kind_of(error) is Kind.DEMOTED:
                self.pool.disconnect(inuse_connections=False)
            raise self._errors.translate(error, is_send) from None

    def close(self) -> None:
        self.pool.disconnect()


def socket_of(connection: Any) -> socket | None:
    """The socket of a redis-py connection, or None while it is closed.

    The worker waits on it together with other sockets, and redis-py has no public way to get it.
    """
    return connection._sock  # type: ignore[no-any-return]


def is_on_replica(connection: Any) -> bool:
    """HELLO needs no permission, unlike ROLE and INFO."""
    connection.send_command("HELLO", 2, check_health=False)
    try:
        return b"replica" in connection.read_response()
    except redis.ResponseError:
        return False


def _send_all(
    connection: Any, commands: Sequence[Sequence[Any]]
) -> list[tuple[Sequence[Any], redis.ResponseError]]:
    """Returns those that a replica has refused, each with its error. Raises any other error."""
    for command in commands:
        connection.send_command(*command, check_health=False)
    refused = []
    for command in commands:
        try:
            connection.read_response()
        except redis.ResponseError as error:
            if kind_of(error) is not Kind.DEMOTED:
                raise
            refused.append((command, error))
    return refused


class _Client(redis.Redis):
    """Sends a command again, to the new primary, if the old one has refused it."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        except redis.ResponseError as error:
            if kind_of(error) is not Kind.DEMOTED:
                raise
        self.connection_pool.disconnect(inuse_connections=False)
        return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]


class _Parser(KeepsCode, DefaultParser):  # type: ignore[misc, valid-type]
    pass


class _LeavesReplicas(AbstractConnection):
    """Leaves a server that has become a replica, which says so only to those who write.

    Its results may be out of date, and a broadcast to it does not reach the primary's subscribers.
    """

    _ask_role_at = 0.0

    def on_connect(self) -> None:
        """Older versions of redis-py call this one, and newer ones the next."""
        self._ask_role_at = time.monotonic() + _ROLE_INTERVAL
        super().on_connect()  # type: ignore[no-untyped-call]

    def on_connect_check_health(self, check_health: bool = True) -> None:
        self._ask_role_at = time.monotonic() + _ROLE_INTERVAL
        super().on_connect_check_health(check_health=False)

    def check_health(self) -> None:
        if time.monotonic() >= self._ask_role_at:
            self._ask_role_at = time.monotonic() + _ROLE_INTERVAL
            if is_on_replica(self):
                self.disconnect()  # type: ignore[no-untyped-call]
                self.connect()  # type: ignore[no-untyped-call]
        super().check_health()  # type: ignore[no-untyped-call]


class _Connection(_LeavesReplicas, redis.Connection):
    """With a list of URLs, it goes to the server that answered last, or to the next that does."""

    def __init__(self, nodes: Nodes | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)  # type: ignore[no-untyped-call]
        self._nodes = nodes

    def _connect(self) -> Any:
        if not self._nodes:
            return super()._connect()  # type: ignore[no-untyped-call]
        *others, last = self._nodes.in_order()
        for address in others:
            with suppress(OSError):
                return self._connect_to(self._nodes, address)
        return self._connect_to(self._nodes, last)

    def _connect_to(self, nodes: Nodes, address: tuple[str, int]) -> Any:
        self.host, self.port = address
        connected = super()._connect()  # type: ignore[no-untyped-call]
        nodes.current = address
        return connected


class _SocketConnection(_LeavesReplicas, redis.UnixDomainSocketConnection):
    pass


class _MasterConnection(SentinelManagedConnection, _Connection):
    """A connection to the master that asks the sentinels for its address each time it connects."""

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        # On a closed connection, redis-py would skip the sentinels and use the last address, or
        # localhost:6379. On an open one, `connect` does nothing.
        self.connect()  # type: ignore[no-untyped-call]
        super().send_packed_command(command, check_health)  # type: ignore[no-untyped-call]


class _TlsConnection(_Connection, redis.SSLConnection):
    pass


class _TlsMasterConnection(_MasterConnection, redis.SSLConnection):
    pass


def _pool(options: Options) -> redis.ConnectionPool:
    # Only the caller knows whether a command may be sent twice.
    no_retry = {"retry": Retry(NoBackoff(), 0)}
    arguments: dict[str, Any] = {"max_connections": 2**31, **options.connection, **no_retry}
    arguments["parser_class"] = _Parser
    if options.is_unix_socket:
        return redis.ConnectionPool(connection_class=_SocketConnection, **arguments)
    if not (found_by := options.sentinels):
        kind = _TlsConnection if options.uses_tls else _Connection
        return redis.ConnectionPool(connection_class=kind, nodes=options.nodes, **arguments)
    # Each new connection asks the sentinels who the master is.
    sentinel = Sentinel(
        found_by.addresses, found_by.min_others, sentinel_kwargs=found_by.connection | no_retry
    )
    arguments["connection_class"] = _TlsMasterConnection if options.uses_tls else _MasterConnection
    return SentinelConnectionPool(found_by.master_name, sentinel, **arguments)  # type: ignore[no-untyped-call]
