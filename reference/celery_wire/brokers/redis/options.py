"""A Redis URL, as the arguments that redis-py's connections take."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from msgspec import Struct
from redis.connection import parse_url, to_bool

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
    connection.pop("connection_class", None)
    _normalize_cert_reqs(connection)
    if not first.startswith("sentinel:"):
        return Options(connection, first.startswith("rediss:"), None)
    tls = {name: value for name, value in connection.items() if name.startswith("ssl_")}
    uses_tls = bool(to_bool(connection.pop("ssl", bool(tls))))  # type: ignore[no-untyped-call]
    dropped = ("host", "port", "master_name", *(() if uses_tls else tls))
    connection = {
        name: value
        for name, value in connection.items()
        if name not in dropped and not name.startswith("sentinel_")
    }
    sentinels = _sentinels(what, url, connection["socket_timeout"], {"ssl": uses_tls, **tls})
    return Options(connection, uses_tls, sentinels)


def _sentinels(what: str, urls: str, timeout: float, masters_tls: dict[str, Any]) -> Sentinels:
    """Each option `sentinel_NAME` is the option NAME of the connections to the sentinels."""
    nodes = [urlsplit(url) for url in split_urls(urls)]
    named = dict(pair for node in nodes for pair in parse_qsl(node.query))
    if "master_name" not in named:
        raise bad_url(what, urls, "add ?master_name=NAME, as the sentinels know it")
    own = {k.removeprefix("sentinel_"): v for k, v in named.items() if k.startswith("sentinel_")}
    # A sentinel that hangs must leave time to ask the next.
    connection = {"socket_timeout": timeout / 5, "socket_connect_timeout": timeout / 5}
    try:
        connection |= masters_tls | parse_url(f"redis://?{urlencode(own)}")  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise bad_url(what, urls, str(error)) from None
    implied = masters_tls["ssl"] or any(name.startswith("ssl_") for name in own)
    connection["ssl"] = bool(to_bool(own.get("ssl", implied)))  # type: ignore[no-untyped-call]
    _normalize_cert_reqs(connection)
    addresses = [(node.hostname or "localhost", node.port or 26379) for node in nodes]
    return Sentinels(addresses, named["master_name"], connection)


def _normalize_cert_reqs(connection: dict[str, Any]) -> None:
    if "ssl_cert_reqs" in connection:  # Celery's URLs say CERT_REQUIRED.
        connection["ssl_cert_reqs"] = connection["ssl_cert_reqs"].lower().removeprefix("cert_")
