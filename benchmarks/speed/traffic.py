"""Counting what a worker asks of its broker."""

import socket
import struct
from contextlib import closing, suppress

import redis

from celery_conform.servers.proxy import Proxy

_FRAME_START = struct.Struct(">BHI")
_PROTOCOL_HEADER_SIZE = 8


class AmqpCounter(Proxy):
    """Counts AMQP methods, in both directions."""

    commands = 0

    def _forward(self, source: socket.socket, target: socket.socket, from_server: bool) -> None:
        unread, offset = b"", 0 if from_server else _PROTOCOL_HEADER_SIZE
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
                unread += data
                while len(unread) >= offset + _FRAME_START.size:
                    kind, _, size = _FRAME_START.unpack_from(unread, offset)
                    self.commands += kind == 1
                    offset += _FRAME_START.size + size + 1
                passed = min(offset, len(unread))
                unread, offset = unread[passed:], offset - passed


class RedisCounter:
    """Counts commands, those inside scripts included."""

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def commands(self) -> int:
        with closing(redis.from_url(self.url)) as client:
            return int(client.info("stats")["total_commands_processed"])

    def close(self) -> None:
        """Nothing stays open."""
