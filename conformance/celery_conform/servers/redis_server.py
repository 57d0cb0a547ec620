"""Redis: its options, its handshake, and databases as namespaces."""

import queue
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from celery_conform.servers.base import (
    LOOPBACK,
    REQUEST_TIMEOUT,
    Runner,
    Server,
    ServerError,
    reserved_port,
    with_login,
)

DATABASES = 128


def options(persistent: bool) -> list[str]:
    durable = ["--appendonly", "yes", "--appendfsync", "always"] if persistent else []
    return ["--databases", str(DATABASES), "--save", "", *durable]


@contextmanager
def acl_user(client: redis.Redis, user: str, password: str) -> Iterator[None]:
    """Within the block, Redis has this user, who may do anything."""
    client.acl_setuser(
        user,
        enabled=True,
        passwords=[f"+{password}"],
        commands=["+@all"],
        keys=["*"],
        channels=["*"],
    )
    try:
        yield
    finally:
        client.acl_deluser(user)


class RedisServer(Server):
    """A Redis or Valkey. Each namespace is a numbered database."""

    name = "redis"
    _client_errors = (redis.RedisError,)

    def __init__(self, runner: Runner, port: int, tls_port: int | None = None) -> None:
        super().__init__(runner, tls_port or port)
        self._plain_port = port
        self._address = f"{'rediss' if tls_port else 'redis'}://{LOOPBACK}:{self.port}"
        self.url = f"{self._address}/0"
        # A freed database is reused last, in case a client outlives its test.
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for database in range(1, DATABASES):
            self._free.put(database)

    @contextmanager
    def isolated(self) -> Iterator[str]:
        try:
            database = self._free.get_nowait()
        except queue.Empty:
            raise ServerError(f"All {DATABASES - 1} Redis databases are in use") from None
        self._empty(database)
        try:
            yield f"{self._address}/{database}"
        finally:
            if self._runner.is_running():
                self._empty(database)
            self._free.put(database)

    @contextmanager
    def login(self, url: str, user: str, password: str) -> Iterator[str]:
        with (
            self._attempt("add a user"),
            self._connect(0) as client,
            acl_user(client, user, password),
        ):
            yield with_login(url, user, password)

    def short_of_memory(self) -> AbstractContextManager[None]:
        return self._temporarily("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """Within the block it is a replica, as in a failover. Its primary never answers."""
        with (
            reserved_port() as port,
            self._temporarily(f"REPLICAOF {LOOPBACK} {port}", "REPLICAOF NO ONE"),
        ):
            yield

    @contextmanager
    def _temporarily(self, change: str, undo: str) -> Iterator[None]:
        def execute(command: str) -> None:
            with self._attempt(f"run {command}"), self._connect(0) as client:
                client.execute_command(*command.split())

        execute(change)
        try:
            yield
        finally:
            execute(undo)

    def _empty(self, database: int) -> None:
        with self._attempt(f"empty database {database}"), self._connect(database) as client:
            # A client left blocked on a list would take the next test's first message.
            for other in client.client_list():
                if int(other["db"]) == database:
                    client.client_kill_filter(_id=other["id"], skipme=True)
            client.flushdb()

    def _handshake(self) -> str:
        with self._connect(0) as client:
            client.ping()  # Unlike INFO, refused until the data is loaded.
            info = client.info("server")
        # Valkey's redis_version stays at the release of Redis that it came from.
        valkey = info.get("valkey_version")
        return f"{valkey} (Valkey)" if valkey else str(info["redis_version"])

    def _connect(self, database: int) -> redis.Redis:
        return redis.Redis(
            LOOPBACK,
            self._plain_port,
            database,
            socket_timeout=REQUEST_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
        )
