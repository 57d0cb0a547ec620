"""A Redis URL, as the arguments that redis-py's connections take."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct
from redis.connection import parse_url

from celery_wire.brokers.urls import bad_url, split_urls


class Sentinels(Struct, frozen=True):
    """Whom to ask for the master's address, and the arguments of a connection to them."""

    addresses: list[tuple[str, int]]
    master_name: str
    connection: dict[str, Any]


class Options(Struct, frozen=True):
    """The arguments of a connection. With `sentinels` they name no host."""

    connection: dict[str, Any]
    uses_tls: bool
    sentinels: Sentinels | None

    @property
    def database(self) -> int:
        return int(self.connection.get("db", 0))


def read_options(what: str, url: str, timeout: float) -> Options:
    first = split_urls(url)[0]
    if not re.fullmatch(r"/?\d*/?", urlsplit(first).path):
        raise bad_url(what, url, "its path must be a database number")
    try:
        connection: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "socket_keepalive": True,
            **parse_url(re.sub("^sentinel:", "redis:", first)),  # type: ignore[no-untyped-call]
            "protocol": 2,
            # Task ids and queue names come from JSON, which allows lone surrogates.
            "encoding_errors": "surrogatepass",
        }
    except ValueError as error:
        raise bad_url(what, url, str(error)) from None
    if "ssl_cert_reqs" in connection:  # Celery's URLs say CERT_REQUIRED.
        connection["ssl_cert_reqs"] = connection["ssl_cert_reqs"].lower().removeprefix("cert_")
    connection.pop("connection_class", None)
    if not first.startswith("sentinel:"):
        return Options(connection, first.startswith("rediss:"), None)
    for name in ("host", "port", "master_name", "sentinel_password"):
        connection.pop(name, None)
    return Options(connection, False, _sentinels(what, url, connection["socket_timeout"]))


def _sentinels(what: str, urls: str, timeout: float) -> Sentinels:
    nodes = [urlsplit(url) for url in split_urls(urls)]
    named = dict(pair for node in nodes for pair in parse_qsl(node.query))
    if "master_name" not in named:
        raise bad_url(what, urls, "add ?master_name=NAME, as the sentinels know it")
    connection = {
        # A sentinel that hangs must leave time to ask the next.
        "socket_timeout": timeout / 5,
        "socket_connect_timeout": timeout / 5,
        "password": named.get("sentinel_password"),
    }
    addresses = [(node.hostname or "localhost", node.port or 26379) for node in nodes]
    return Sentinels(addresses, named["master_name"], connection)
