"""Throwaway Redis and RabbitMQ servers, as child processes or in containers."""

from collections.abc import Iterator
from contextlib import contextmanager

from celery_conform.servers import local
from celery_conform.servers.base import BROKERS, SOURCES, Broker, Server, ServerError, Source, Tls

__all__ = ["BROKERS", "SOURCES", "Broker", "Server", "ServerError", "Source", "Tls", "start"]


@contextmanager
def start(
    broker: Broker,
    source: Source = "auto",
    image: str | None = None,
    *,
    persistent: bool = False,
    tls: Tls | None = None,
) -> Iterator[Server]:
    """Run an empty broker on a free loopback port for the length of the block."""
    with local.prepare(broker, persistent, tls) as server:
        server.resume()
        yield server
