"""Connections to Redis, for the broker and the result backend alike."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from celery_wire.brokers.urls import bad_url, redact
from celery_wire.errors import BrokerBlocked, BrokerUnavailable


class Server:
    """A pool of connections to one database, and errors that name it."""

    def __init__(self, what: str, url: str, timeout: float, unavailable: type[Exception]) -> None:
        self.location = redact(url)
        self._what = what
        self._unavailable = unavailable
        if not re.fullmatch(r"/?\d*/?", urlsplit(url).path):
            raise bad_url(what, url, "its path must be a database number")
        try:
            options: dict[str, Any] = {
                "socket_timeout": timeout,
                "socket_connect_timeout": timeout,
                "socket_keepalive": True,
                "max_connections": 2**31,
                **parse_url(url),  # type: ignore[no-untyped-call]
                "protocol": 2,
                # Only the caller knows whether a command may be sent twice.
                "retry": Retry(NoBackoff(), 0),
                # Task ids and queue names come from JSON, which allows lone surrogates.
                "encoding_errors": "surrogatepass",
            }
            if "ssl_cert_reqs" in options:  # Celery's URLs say CERT_REQUIRED.
                options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
            self.pool = redis.ConnectionPool(**options)
            self.connection()
        except (TypeError, ValueError, redis.RedisError) as error:
            raise bad_url(what, url, str(error)) from None
        self.database: int = options.get("db", 0)
        self.client: Any = redis.Redis(connection_pool=self.pool)

    def connection(self) -> Any:
        """A connection outside the pool, not yet open."""
        return self.pool.connection_class(**self.pool.connection_kwargs)

    @contextmanager
    def reachable(self) -> Iterator[None]:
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


def cause_of(error: Exception) -> str:
    # A pipeline's error quotes the command, and so a task's arguments.
    return re.sub(r"(?s)^Command # .* of pipeline caused error: ", "", str(error))
