"""Throwaway Redis and RabbitMQ servers, as child processes or in containers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from celery_conform.servers import local
from celery_conform.servers.base import BROKERS, SOURCES, Broker, Server, ServerError, Source, Tls
from celery_conform.servers.builds import VERSIONS, Build, chosen

__all__ = [
    "BROKERS",
    "IMAGES",
    "SOURCES",
    "Broker",
    "Server",
    "ServerError",
    "Source",
    "Tls",
    "start",
]

IMAGES: dict[Broker, str] = {name: Build(name, VERSIONS[name]).image for name in BROKERS}


@contextmanager
def start(
    broker: Broker,
    source: Source = "auto",
    image: str | None = None,
    *,
    persistent: bool = False,
    tls: Tls | None = None,
) -> Iterator[Server]:
    """Run an empty broker on a free loopback port for the length of the block.

    `auto` means Docker if an engine answers. Naming an image asks for Docker, and `tls` for a
    local server. Redis keeps its data over a restart only if `persistent`.
    """
    with _prepare(broker, source, image, persistent, tls) as server:
        server.resume()
        yield server


def _prepare(
    broker: Broker, source: Source, image: str | None, persistent: bool, tls: Tls | None
) -> AbstractContextManager[Server]:
    if broker not in BROKERS:
        raise ServerError(f"Unknown broker {broker!r}: choose from {', '.join(BROKERS)}")
    if source not in SOURCES:
        raise ServerError(f"Unknown source {source!r}: choose from {', '.join(SOURCES)}")
    needs_docker = source == "docker" or image is not None
    if tls and needs_docker:
        raise ServerError("Only local servers offer TLS")
    if source == "local" and image is not None:
        raise ServerError(f"The image {image} needs Docker, but local brokers were asked for")
    if source == "local" or tls:
        return local.prepare(broker, persistent, tls)

    from celery_conform.servers import containers  # Slow to import.

    try:
        engine = containers.connect()
    except ServerError:
        if needs_docker:
            raise
        return local.prepare(broker, persistent, tls)
    build = chosen(broker)
    usual = IMAGES[broker] if build == Build(broker, VERSIONS[broker]) else build.image
    return containers.prepare(engine, broker, image or usual, persistent)
