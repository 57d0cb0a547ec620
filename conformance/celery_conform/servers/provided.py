"""Connects to brokers that the user provides. The suite removes only data that it created."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn
from urllib.parse import SplitResult, unquote, urlsplit

import pika
import pika.exceptions
import redis

from celery_conform.servers.base import REQUEST_TIMEOUT, Server, ServerError
from celery_conform.servers.rabbitmq_server import RabbitMQServer
from celery_conform.servers.redis_server import RedisServer

# Redis has 16 databases by default.
DATABASES = range(1, 16)
# Each run subscribes to this channel, so that a second run can detect the first. Unlike a key, a
# subscription does not stay behind when a run is killed.
PRESENCE_CHANNEL = "celery-conform"


class _ExternalRunner:
    """The runner of a provided broker, which the suite cannot start or stop."""

    origin = "provided"

    def start(self) -> None:
        raise ServerError("A provided broker cannot be started")

    def stop(self, kill: bool) -> None:
        raise ServerError("A provided broker cannot be stopped")

    def is_running(self) -> bool:
        return True

    def output(self) -> str:
        return ""

    def run_tool(self, program: str, *arguments: str) -> None:
        raise ServerError(f"{program} cannot be run for a provided broker")


class _Provided(Server):
    """The error messages that both provided brokers share."""

    def short_of_memory(self) -> NoReturn:
        raise self._error("cannot be made short of memory")

    def _error(self, problem: str) -> ServerError:
        return ServerError(f"The provided {self.name} {problem}")

    def _refuse(self, reason: str) -> ServerError:
        return self._error(f"{reason}. Nothing was changed. Give the suite a server of its own.")


class ProvidedRedis(_Provided, RedisServer):
    """The Redis of `--redis-url`. It is refused if it has data or other consumers."""

    def __init__(self, url: str, cleanup: ExitStack) -> None:
        parts = parse(url, "--redis-url", "redis")
        Server.__init__(self, _ExternalRunner(), parts.port or 6379)
        self._address = f"redis://{parts.netloc}"
        self.url = f"{self._address}/0"
        self._unused = deque(DATABASES)
        with self._attempt("be used"):
            self.version = self._handshake()
            client = cleanup.enter_context(self._connect(0))
            presence = cleanup.enter_context(closing(client.pubsub()))
            presence.subscribe(PRESENCE_CHANNEL)
            presence.get_message(timeout=REQUEST_TIMEOUT)
            if used := client.info("keyspace"):
                raise self._refuse(f"holds other data, in {', '.join(used)}")
            if client.info("clients")["blocked_clients"] or self._has_subscribers(client):
                raise self._refuse("has other clients that wait for messages")

    def _has_subscribers(self, client: redis.Redis) -> bool:
        subscriptions = sum(int(each["sub"]) + int(each["psub"]) for each in client.client_list())
        return subscriptions > 1

    @contextmanager
    def isolated(self) -> Iterator[str]:
        if not self._unused:
            raise self._error(f"has all of its {len(DATABASES)} databases in use")
        database = self._unused.popleft()
        with self._attempt(f"lend database {database}"), self._connect(database) as client:
            if client.dbsize():
                raise self._refuse(f"has gained other data, in db{database}")
        try:
            yield f"{self._address}/{database}"
        finally:
            with self._attempt(f"empty database {database}"), self._connect(database) as client:
                client.flushdb()
            self._unused.append(database)

    def _handshake(self) -> str:
        with self._connect(DATABASES[-1]) as client:
            info = client.info("server")
        valkey = info.get("valkey_version")
        return f"{valkey} (Valkey)" if valkey else str(info["redis_version"])

    def _connect(self, database: int) -> redis.Redis:
        return redis.Redis.from_url(f"{self._address}/{database}", socket_timeout=REQUEST_TIMEOUT)


class ProvidedRabbitMQ(_Provided, RabbitMQServer):
    """The RabbitMQ of `--amqp-url`. It is refused if it has any queue."""

    _client_errors = (OSError, pika.exceptions.AMQPError)  # type: ignore[assignment]

    def __init__(self, url: str, management_url: str) -> None:
        parts = parse(url, "--amqp-url", "amqp")
        api = parse(management_url, "--amqp-management-url", "http", "https")
        Server.__init__(self, _ExternalRunner(), parts.port or 5672)
        self.url = url
        self._address = f"amqp://{parts.netloc}"
        self._api = f"{api.scheme}://{api.netloc.rpartition('@')[2]}{api.path.rstrip('/')}/api"
        self._login = unquote(parts.username or "guest"), unquote(parts.password or "guest")
        with self._attempt("be used"):
            self.version = self._handshake()
            if queues := self._request("GET", "queues").json():
                raise self._refuse(f"holds other data, such as the queue {queues[0]['name']!r}")

    def _handshake(self) -> str:
        pika.BlockingConnection(pika.URLParameters(self.url)).close()
        return str(self._request("GET", "overview").json()["rabbitmq_version"])


def parse(url: str, option: str, *schemes: str) -> SplitResult:
    """Parses an option's URL. The error does not quote the URL, which can hold a password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query:
            return parts
    except ValueError:
        pass
    raise ServerError(f"{option} takes a URL such as {schemes[0]}://HOST:PORT, with no query")
