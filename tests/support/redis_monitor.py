"""The commands that a Redis runs, as MONITOR shows them."""

import re
import socket
import uuid
from dataclasses import dataclass, field
from threading import Thread

import redis

_LINE = re.compile(rb'\+\S+ \[\d+ (\S+)\] "(\w+)"')


@dataclass
class Command:
    """`size` is that of its line, and `calls` are the commands of a script."""

    name: str
    size: int
    calls: list = field(default_factory=list)


class Monitor:
    """`commands` is complete once the block has ended."""

    def __init__(self, server):
        self.commands = []
        self._server = server
        self._end = uuid.uuid4().hex.encode()
        self._reader = Thread(target=self._read, daemon=True)

    def __enter__(self):
        self._socket = socket.create_connection(("127.0.0.1", self._server.port))
        self._socket.sendall(b"MONITOR\r\n")
        self._lines = self._socket.makefile("rb")
        assert self._lines.readline() == b"+OK\r\n"
        self._reader.start()
        return self

    def __exit__(self, *_):
        with self._socket, self._lines, redis.from_url(self._server.url) as client:
            client.echo(self._end)
            self._reader.join()

    def _read(self):
        for line in self._lines:
            if self._end in line:
                return
            source, name = _LINE.match(line).groups()
            into = self.commands[-1].calls if source == b"lua" else self.commands
            into.append(Command(name.decode().upper(), len(line)))
