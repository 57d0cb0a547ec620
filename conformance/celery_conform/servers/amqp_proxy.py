"""A proxy that reads AMQP frames, to see a client's channels and heartbeats."""

import select
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from celery_conform.servers.proxy import Proxy

HEARTBEAT_SECONDS = 1

_PROTOCOL_HEADER_SIZE = 8
_FRAME_HEADER = struct.Struct(">BHI")
_METHOD = b"\x01"
_FRAME_END = b"\xce"
_HEARTBEAT = _FRAME_HEADER.pack(8, 0, 0) + _FRAME_END
_TUNE, _TUNE_OK = (10, 30), (10, 31)
_CHANNEL_OPEN, _CHANNEL_CLOSE, _CHANNEL_CLOSE_OK = (20, 10), (20, 40), (20, 41)
_CONSUME, _GET = (60, 20), (60, 70)


@dataclass
class ClientConnection:
    """What the client has sent on one connection."""

    heartbeat: int = 0
    last_frame_at: float = 0
    channels: set[int] = field(default_factory=set)
    queues: set[bytes] = field(default_factory=set)


class AmqpProxy(Proxy):
    """Keeps a record of each connection that is open."""

    def __init__(self, url: str) -> None:
        self._clients: dict[socket.socket, ClientConnection] = defaultdict(ClientConnection)
        self._channel_closes: list[bytes] = []
        super().__init__(url)

    @property
    def clients(self) -> list[ClientConnection]:
        return [client for each, client in self._clients.copy().items() if each.fileno() >= 0]

    def has_refused(self, reason: str) -> bool:
        """Whether RabbitMQ has closed a channel with these words in its reply text."""
        return any(reason.encode() in frame for frame in self._channel_closes)

    def _read(self, source: socket.socket, from_server: bool) -> Iterator[bytes]:
        return self._read_server(source) if from_server else self._read_client(source)

    def _read_server(self, source: socket.socket) -> Iterator[bytes]:
        while frame := _read_frame(source):
            if _method_of(frame) == _CHANNEL_CLOSE:
                self._channel_closes.append(frame)
            yield frame

    def _read_client(self, source: socket.socket) -> Iterator[bytes]:
        yield source.recv(_PROTOCOL_HEADER_SIZE, socket.MSG_WAITALL)
        client = self._clients[source]
        while frame := _read_frame(source):
            client.last_frame_at = time.monotonic()
            method, channel = _method_of(frame), _FRAME_HEADER.unpack_from(frame)[1]
            if method == _TUNE_OK:
                client.heartbeat = int.from_bytes(frame[-3:-1])
            elif method == _CHANNEL_OPEN:
                client.channels.add(channel)
            elif method in (_CHANNEL_CLOSE, _CHANNEL_CLOSE_OK):
                client.channels.discard(channel)
            elif method in (_CONSUME, _GET):
                # The queue's name follows the method's ids and a reserved field.
                size, *name = frame[_FRAME_HEADER.size + 6 :]
                client.queues.add(bytes(name[:size]))
            yield frame


class HeartbeatProxy(AmqpProxy):
    """Proposes heartbeats every `HEARTBEAT_SECONDS` to the client, and sends them itself.

    RabbitMQ is told that there are none, so it does not disconnect a client that is merely slow.
    """

    def _read_client(self, source: socket.socket) -> Iterator[bytes]:
        for frame in super()._read_client(source):
            yield _with_heartbeat(frame, 0) if _method_of(frame) == _TUNE_OK else frame

    def _read_server(self, source: socket.socket) -> Iterator[bytes]:
        is_tuned = False
        for frame in super()._read_server(source):
            is_tune = _method_of(frame) == _TUNE
            yield _with_heartbeat(frame, HEARTBEAT_SECONDS) if is_tune else frame
            # Some clients accept no heartbeat until the handshake has ended.
            while is_tuned and not _is_readable(source, HEARTBEAT_SECONDS / 4):
                yield _HEARTBEAT
            is_tuned |= is_tune


def _is_readable(source: socket.socket, seconds: float) -> bool:
    try:
        return bool(select.select([source], [], [], seconds)[0])
    except ValueError:  # Another thread has closed it.
        return True


def _read_frame(source: socket.socket) -> bytes:
    """Empty once the connection is closed."""
    header = source.recv(_FRAME_HEADER.size, socket.MSG_WAITALL)
    if len(header) < _FRAME_HEADER.size:
        return b""
    size = _FRAME_HEADER.unpack(header)[2] + len(_FRAME_END)
    rest = source.recv(size, socket.MSG_WAITALL)
    return header + rest if len(rest) == size else b""


def _method_of(frame: bytes) -> tuple[int, ...]:
    is_method = frame[:1] == _METHOD
    return struct.unpack_from(">HH", frame, _FRAME_HEADER.size) if is_method else ()


def _with_heartbeat(frame: bytes, seconds: int) -> bytes:
    """The interval is the last field of both `connection.tune` and `connection.tune-ok`."""
    return frame[:-3] + seconds.to_bytes(2) + _FRAME_END
