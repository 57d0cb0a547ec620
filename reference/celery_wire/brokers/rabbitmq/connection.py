"""A blocking AMQP connection on which every wait has a timeout."""

import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from socket import socket
from typing import Any

import amqp
from kombu.utils.url import url_to_parts

from celery_wire.brokers.rabbitmq.errors import Kind, kind_of
from celery_wire.brokers.rabbitmq.frames import (
    CONTENT_HEADER,
    HEARTBEAT,
    PROPERTIES_OFFSET,
    UNREADABLE_PROPERTIES,
    take_frames,
)
from celery_wire.brokers.urls import bad_url, redact, split_urls
from celery_wire.errors import BrokerBlocked, BrokerMisconfigured, BrokerUnavailable

HEARTBEAT_SECONDS = 10
_CLOSE_TIMEOUT = 1.0

_NO_PROPERTIES = b"\0\0"
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_ciphers")
_VERIFY_OPTIONS = ("ssl_cert_reqs", "ssl_check_hostname", "ssl_server_hostname")
LOGIN_METHODS = ("PLAIN", "AMQPLAIN", "EXTERNAL")


class Address:
    """Where RabbitMQ is, and errors that name it."""

    def __init__(self, urls: str, timeout: float) -> None:
        self.location = redact(urls)
        self.timeout = timeout
        self.nodes = [_node_options(url) for url in split_urls(urls)]
        self.last_good = 0

    def connect(self, heartbeat: int | None = 0) -> "Connection":
        """To the node that answered last, or else to the next that does.

        `heartbeat` is in seconds: 0 for none, and None for what the URL asks for.
        """
        for _ in self.nodes[1:]:
            with suppress(OSError, amqp.ConnectionForced):
                return Connection(self.nodes[self.last_good], self.timeout, heartbeat)
            self.last_good = (self.last_good + 1) % len(self.nodes)
        return Connection(self.nodes[self.last_good], self.timeout, heartbeat)

    @contextmanager
    def reachable(self) -> Iterator[None]:
        try:
            yield
        except BrokerUnavailable:
            raise
        except (OSError, amqp.AMQPError) as error:
            raise self.unavailable(str(error) or type(error).__name__) from None

    def unavailable(self, cause: str) -> BrokerUnavailable:
        kind = BrokerMisconfigured if kind_of(cause) is Kind.MISCONFIGURED else BrokerUnavailable
        return kind(f"cannot use the broker at {self.location}: {cause}")

    def blocked(self) -> BrokerBlocked:
        return BrokerBlocked(
            f"the broker at {self.location} takes no messages for now: "
            "it is short of memory or disk"
        )


def _node_options(url: str) -> dict[str, Any]:
    scheme, host, port, user, password, virtual_host, query = url_to_parts(url)
    secure = scheme == "amqps"
    known = ("heartbeat", "login_method", *(_TLS_OPTIONS + _VERIFY_OPTIONS if secure else ()))
    if unknown := [name for name in query if name not in known]:
        raise bad_url("broker", url, f"{scheme}:// has no option {unknown[0]!r}")
    if not query.get("heartbeat", "0").isdecimal():
        raise bad_url("broker", url, "heartbeat must be whole seconds")
    if (login_method := query.get("login_method", "PLAIN")) not in LOGIN_METHODS:
        raise bad_url("broker", url, f"login_method must be one of {', '.join(LOGIN_METHODS)}")
    host = host or "localhost"
    bracketed = f"[{host}]" if ":" in host else host
    return {
        "host": f"{bracketed}:{port or (5671 if secure else 5672)}",
        "userid": user or "guest",
        "password": password or "guest",
        "login_method": login_method,
        "virtual_host": virtual_host or "/",
        "ssl": secure and _tls_options(host, query),
        "heartbeat": int(query.get("heartbeat", HEARTBEAT_SECONDS)),
    }


def _tls_options(host: str, query: Mapping[str, str]) -> dict[str, Any]:
    verify = query.get("ssl_cert_reqs", "").lower().removeprefix("cert_") != "none"
    checks_name = verify and query.get("ssl_check_hostname", "").lower() != "false"
    return {
        **{name.removeprefix("ssl_"): query[name] for name in _TLS_OPTIONS if name in query},
        # py-amqp checks the host name only when it is given one.
        "server_hostname": query.get("ssl_server_hostname", host) if checks_name else None,
        "cert_reqs": ssl.CERT_REQUIRED if verify else ssl.CERT_NONE,
    }


class Connection(amqp.Connection):  # type: ignore[misc]
    """py-amqp with its own reading of frames: py-amqp's spins on half a frame."""

    def __init__(self, options: dict[str, Any], timeout: float, heartbeat: int | None) -> None:
        super().__init__(
            **options | ({} if heartbeat is None else {"heartbeat": heartbeat}),
            connect_timeout=timeout,
        )
        self.timeout = timeout
        self.blocked = False
        self.on_blocked = lambda _: setattr(self, "blocked", True)
        self.on_unblocked = lambda: setattr(self, "blocked", False)
        self._received = bytearray()
        self._frames: deque[tuple[int, int, bytes]] = deque()
        try:
            self.connect()
        except BaseException:
            self.abandon()
            raise

    @property
    def socket(self) -> socket:
        if self._transport is None or self._transport.sock is None:
            raise ConnectionResetError("the connection is closed")
        connected: socket = self._transport.sock
        return connected

    def open_channel(self) -> Any:
        channel = self.channel()
        channel.auto_decode = False
        return channel

    def pump(self, timeout: float = 0) -> bool:
        """Handle what has arrived, waiting up to `timeout` if nothing has. False if none came."""
        has_come = bool(self._frames) or self._receive(timeout)
        while self._frames:
            self._handle(self._frames.popleft())
        return has_come

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.blocking_read()

    def blocking_read(self, timeout: float | None = None) -> bool:
        """py-amqp calls this to wait for a reply, and with no wait before each publish."""
        if timeout == 0:
            raise TimeoutError
        deadline = time.monotonic() + self.timeout
        # A heartbeat is no answer. A node that waits for a lost one goes on sending them.
        while not self._frames or self._frames[0][0] == HEARTBEAT:
            if self._frames:
                self._handle(self._frames.popleft())
            elif (remaining := deadline - time.monotonic()) > 0:
                self._receive(remaining)
            else:
                raise TimeoutError(f"no answer in {self.timeout:g} s")
        return self._handle(self._frames.popleft())

    def _receive(self, timeout: float) -> bool:
        connected = self.socket
        connected.settimeout(timeout)
        try:
            data = connected.recv(2**16)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return False
        finally:
            connected.settimeout(self.timeout)
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._received += data
        self._frames.extend(take_frames(self._received))
        return True

    def _handle(self, frame: tuple[int, int, bytes]) -> bool:
        kind, channel, payload = frame
        if kind != CONTENT_HEADER:
            return bool(self.on_inbound_frame(frame))
        try:
            return bool(self.on_inbound_frame(frame))
        except UNREADABLE_PROPERTIES:
            bare = payload[:PROPERTIES_OFFSET] + _NO_PROPERTIES
            return bool(self.on_inbound_frame((kind, channel, bare)))

    def shut(self) -> None:
        """Close politely, so that RabbitMQ first acts on all that was sent."""
        self.timeout = min(self.timeout, _CLOSE_TIMEOUT)
        with suppress(OSError, amqp.AMQPError):
            self.close()
        self.abandon()

    def abandon(self) -> None:
        with suppress(OSError, amqp.AMQPError):
            self.collect()
