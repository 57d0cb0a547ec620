"""A non-blocking AMQP connection, on which many methods are in flight at once.

py-amqp waits for the reply to each method, so only its codecs for methods are used here.
"""

import asyncio
import ssl
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

from amqp import sasl, spec

from celery_wire.brokers.rabbitmq import frames
from celery_wire.brokers.rabbitmq.async_channel import Channel, read_fields
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.frames import Method
from celery_wire.brokers.transport import Connection
from celery_wire.concurrency import first_of
from celery_wire.errors import BrokerUnavailable

T = TypeVar("T")

_PROTOCOL_HEADER = b"AMQP\0\0\x09\x01"
_CAPABILITIES = ("authentication_failure_close", "connection.blocked", "consumer_cancel_notify")
_CLIENT = {"product": "celery-wire", "capabilities": dict.fromkeys(_CAPABILITIES, True)}
_FRAME_MAX = 131072
_CLOSE_TIMEOUT = 2.0


class AsyncConnection(Connection):
    """One socket, with its channels."""

    def __init__(self, address: Address, node: dict[str, Any]) -> None:
        super().__init__(address.timeout, address.unavailable)
        self.frame_max = _FRAME_MAX
        self.channels: dict[int, Channel] = {}
        self._address = address
        self._node = node
        self._received = bytearray()
        self._opened = asyncio.Event()
        self._blocked = asyncio.Event()
        self.channel_max = 65535
        self._last_channel = 0
        self._heard_at = time.monotonic()
        self._heartbeat = 0

    @property
    def is_blocked(self) -> bool:
        """In an alarm, RabbitMQ stops reading from each connection that publishes."""
        return self._blocked.is_set()

    def channel(self) -> Channel:
        """It can be used at once. If the connection is lost, whatever is sent on it is dropped."""
        # Ids are used in rotation, so that a late frame of a closed channel reaches no new one.
        for _ in range(self.channel_max):
            self._last_channel = self._last_channel % self.channel_max + 1
            if self._last_channel not in self.channels:
                break
        else:
            self.fail(f"all of its {self.channel_max} channels are in use")
        channel = self.channels[self._last_channel] = Channel(self, self._last_channel)
        return channel

    async def unless_blocked(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """For what must not wait until an alarm ends. Raises BrokerBlocked in that case."""

        async def blocked() -> NoReturn:
            await self._blocked.wait()
            raise self._address.blocked()

        if self.is_blocked:
            coroutine.close()
            raise self._address.blocked()
        return await first_of(coroutine, blocked())

    async def close(self) -> None:
        """Close in good order, so that RabbitMQ first acts on all that was sent."""
        # Each of these frames waits for an answer. If none comes in time, the connection fails.
        while not self.is_blocked and any(each.holds_back for each in self.channels.values()):
            await asyncio.sleep(0.005)
        if self.is_open and not self.is_blocked:
            with suppress(BrokerUnavailable, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT):
                    self._send(spec.Connection.Close, "BsBB", 200, "", 0, 0)
                    await self.wait_lost()
        self.fail("the connection was closed")

    async def open(self) -> None:
        self.write(_PROTOCOL_HEADER)
        await first_of(self._opened.wait(), self.wait_lost())

    def awaits_answer(self) -> bool:
        return not self.is_blocked and any(each.awaits_answer for each in self.channels.values())

    def fail_requests(self) -> None:
        for channel in list(self.channels.values()):
            channel.fail(self.error())

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        self._received += data
        try:
            arrived = frames.take_frames(self._received)
        except ConnectionResetError as error:
            return self.fail(str(error))
        # A heartbeat is no answer: a node that waits for a lost node goes on sending them.
        if not arrived or any(kind != frames.HEARTBEAT for kind, _, _ in arrived):
            self.note_progress()
        for kind, number, payload in arrived:
            if number and (channel := self.channels.get(number)):
                channel.on_frame(kind, payload)
            elif not number and kind == frames.METHOD:
                self._on_method(frames.METHOD_START.unpack_from(payload), payload)
        return None

    def _send(self, method: Method, layout: str, *arguments: Any) -> None:
        self.write(frames.method_frame(0, method, layout, arguments))

    def _on_method(self, method: Method, payload: bytes) -> None:
        match method:
            case spec.Connection.Start:
                self._send(spec.Connection.StartOk, "FsSs", _CLIENT, *_login(self._node), "en_US")
            case spec.Connection.Tune:
                self._tune(*read_fields("BlB", payload))
            case spec.Connection.OpenOk:
                self._opened.set()
            case spec.Connection.Blocked:
                self._blocked.set()
            case spec.Connection.Unblocked:
                self._blocked.clear()
                self.expect_answer()
                self.note_progress()
            case spec.Connection.Close:
                self._send(spec.Connection.CloseOk, "")
                self.flush()
                self.fail("({}) {}".format(*read_fields("Bs", payload)))
            case spec.Connection.CloseOk:
                self.fail("the connection was closed")

    def _tune(self, channel_max: int, frame_max: int, heartbeat: int) -> None:
        wanted = self._node["heartbeat"]
        self.channel_max = channel_max or self.channel_max
        self.frame_max = min(frame_max or _FRAME_MAX, _FRAME_MAX)
        self._heartbeat = min(wanted, heartbeat or wanted)
        self._send(spec.Connection.TuneOk, "BlB", self.channel_max, self.frame_max, self._heartbeat)
        self._send(spec.Connection.Open, "ssb", self._node["virtual_host"], "", False)
        if self._heartbeat:
            self._beat()

    def _beat(self) -> None:
        if time.monotonic() - self._heard_at > 2 * self._heartbeat:
            self.fail(f"no heartbeat in {2 * self._heartbeat} s")
        elif self.is_open:
            self.write(frames.frame(frames.HEARTBEAT, 0, b""))
            self._loop.call_later(self._heartbeat / 2, self._beat)


async def connect(address: Address) -> AsyncConnection:
    """To the node that answered last, or else to the next that does."""
    first = address.last_good
    *others, last = [(first + step) % len(address.nodes) for step in range(len(address.nodes))]
    for number in others:
        with suppress(BrokerUnavailable):
            return await _connect_to(address, number)
    return await _connect_to(address, last)


async def _connect_to(address: Address, number: int) -> AsyncConnection:
    node = address.nodes[number]
    place, connection = urlsplit(f"//{node['host']}"), AsyncConnection(address, node)
    try:
        async with asyncio.timeout(address.timeout):
            await asyncio.get_running_loop().create_connection(
                lambda: connection,
                place.hostname or "",
                place.port or 0,
                ssl=_tls_context(node["ssl"]) if node["ssl"] else None,
                server_hostname=node["ssl"]["server_hostname"] if node["ssl"] else None,
            )
            await connection.open()
    except BaseException as error:
        connection.fail("it could not be opened")
        if isinstance(error, OSError) and not isinstance(error, BrokerUnavailable):
            raise address.unavailable(str(error) or f"no answer in {address.timeout:g} s") from None
        raise
    address.last_good = number
    return connection


def _login(node: dict[str, Any]) -> tuple[str, bytes]:
    method = node["login_method"]
    credentials = () if method == "EXTERNAL" else (node["userid"], node["password"])
    return method, getattr(sasl, method)(*credentials).start(None)


def _tls_context(options: dict[str, Any]) -> ssl.SSLContext:
    # Not the default context: from Python 3.13 it is stricter than the blocking connection's.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = bool(options["server_hostname"])
    context.verify_mode = options["cert_reqs"]
    if "ca_certs" in options:
        context.load_verify_locations(options["ca_certs"])
    else:
        context.load_default_certs()
    if "ciphers" in options:
        context.set_ciphers(options["ciphers"])
    if "certfile" in options:
        context.load_cert_chain(options["certfile"], options.get("keyfile"))
    return context
