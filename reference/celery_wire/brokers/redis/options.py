"""A Redis URL, as the arguments that redis-py's connections take."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from msgspec import Struct
from redis.connection import parse_url, to_bool

from celery_wire.brokers.urls import bad_url, split_urls


class Sentinels(Struct, frozen=True):
    """Whom to ask for the master's address, and the arguments of a connection to them."""

    addresses: list[tuple[str, int]]
    master_name: str
    connection: dict[str, Any]
    # A sentinel that knows fewer others than this is not believed.
    min_others: int


class Nodes:
    """The addresses of a list of URLs, and which of them answered last."""

    def __init__(self, addresses: list[tuple[str, int]]) -> None:
        self.current = addresses[0]
        self._addresses = addresses

    def in_order(self) -> list[tuple[str, int]]:
        first = self._addresses.index(self.current)
        return self._addresses[first:] + self._addresses[:first]


class Options(Struct, frozen=True):
    """The arguments of a connection. With `sentinels` they name no host."""

    connection: dict[str, Any]
    uses_tls: bool
    sentinels: Sentinels | None = None
    nodes: Nodes | None = None

    @property
    def database(self) -> int:
        return int(self.connection.get("db", 0))

    @property
    def is_unix_socket(self) -> bool:
        return "path" in self.connection


def read_options(what: str, url: str, timeout: float) -> Options:
    first, *others = split_urls(url)
    connection = _read_url(what, first, timeout)
    if first.startswith("sentinel:"):
        return _through_sentinels(what, url, connection)
    uses_tls, nodes = first.startswith("rediss:"), None
    if others:
        listed = [_read_url(what, each, timeout) for each in (first, *others)]
        nodes = Nodes([(each.pop("host", "localhost"), each.pop("port", 6379)) for each in listed])
        if "path" in connection or any(each != listed[0] for each in listed):
            raise bad_url(what, url, "the URLs of a list may differ only in their hosts and ports")
    return Options(_normalize_tls(connection, uses_tls), uses_tls, nodes=nodes)


def _read_url(what: str, url: str, timeout: float) -> dict[str, Any]:
    is_unix_socket = url.startswith("redis+socket:")
    if not (is_unix_socket or re.fullmatch(r"/?\d*/?", urlsplit(url).path)):
        raise bad_url(what, url, "its path must be a database number")
    known = re.sub("^sentinel:", "redis:", re.sub(r"^redis\+socket:", "unix:", url))
    try:
        connection: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            **({} if is_unix_socket else {"socket_keepalive": True}),
            **_parse(known),
            "protocol": 2,
            # Task ids and queue names come from JSON, which allows lone surrogates.
            "encoding_errors": "surrogatepass",
        }
        # Celery's name for the database, in the URL of a socket.
        connection["db"] = int(connection.pop("virtual_host", connection.get("db", 0)))
    except ValueError as error:
        raise bad_url(what, url, str(error)) from None
    if is_unix_socket and "path" not in connection:
        raise bad_url(what, url, "it must have the socket's path")
    connection.pop("connection_class", None)
    return connection


def _parse(url: str) -> dict[str, Any]:
    parsed: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    # Older versions of redis-py decode an option twice, which changes a password that has a `%`.
    options = parse_qsl(urlsplit(url).query)
    return parsed | {name: value for name, value in options if parsed.get(name) == unquote(value)}


def _through_sentinels(what: str, url: str, connection: dict[str, Any]) -> Options:
    tls = {name: value for name, value in connection.items() if name.startswith("ssl_")}
    uses_tls = bool(to_bool(connection.pop("ssl", bool(tls))))  # type: ignore[no-untyped-call]
    dropped = ("host", "port", "master_name", "min_other_sentinels", *(() if uses_tls else tls))
    connection = {
        name: value
        for name, value in connection.items()
        if name not in dropped and not name.startswith("sentinel_")
    }
    sentinels = _sentinels(what, url, connection["socket_timeout"], {"ssl": uses_tls, **tls})
    return Options(_normalize_tls(connection, uses_tls), uses_tls, sentinels)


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
        min_others = int(named.get("min_other_sentinels", 0))
        connection |= masters_tls | _parse(f"redis://?{urlencode(own)}")
    except ValueError as error:
        raise bad_url(what, urls, str(error)) from None
    implied = masters_tls["ssl"] or any(name.startswith("ssl_") for name in own)
    connection["ssl"] = bool(to_bool(own.get("ssl", implied)))  # type: ignore[no-untyped-call]
    _normalize_tls(connection, bool(connection["ssl"]))
    addresses = [(node.hostname or "localhost", node.port or 26379) for node in nodes]
    return Sentinels(addresses, named["master_name"], connection, min_others)


def _normalize_tls(connection: dict[str, Any], uses_tls: bool) -> dict[str, Any]:
    if "ssl_cert_reqs" in connection:  # Celery's URLs say CERT_REQUIRED.
        connection["ssl_cert_reqs"] = connection["ssl_cert_reqs"].lower().removeprefix("cert_")
    if str(connection.get("ssl_min_version")).isdecimal():
        connection["ssl_min_version"] = int(connection["ssl_min_version"])
    if uses_tls:  # Before version 6, redis-py checks no host name unless it is told to.
        verifies = connection.get("ssl_cert_reqs") != "none"
        connection["ssl_check_hostname"] = verifies and connection.get("ssl_check_hostname", True)
    return connection
