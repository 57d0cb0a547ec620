"""A loopback TCP proxy, in a process of its own, that adds a fixed time to each round trip.

The whole delay is added on the way back to the client. A client cannot tell that from half in
each direction, and it takes half the timers. Opening a connection costs one round trip too.
The delay is never short. It is long by the time that the proxy waits for a core.
"""

import asyncio
import os
import select
import selectors
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast
from urllib.parse import urlsplit

_LOOPBACK = "127.0.0.1"
_READ_BUFFER = memoryview(bytearray(2**18))


@contextmanager
def delayed(url: str, round_trip: float) -> Iterator[str]:
    """The URL of the same loopback server, `round_trip` seconds away."""
    port = urlsplit(url).port
    with socket.create_server((_LOOPBACK, 0)) as listener:
        arguments = map(str, (listener.fileno(), port, round_trip))
        # The proxy exits when its standard input closes, so it cannot outlive this process.
        with subprocess.Popen(
            [sys.executable, "-P", __file__, *arguments],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        ):
            yield url.replace(f"{_LOOPBACK}:{port}", f"{_LOOPBACK}:{listener.getsockname()[1]}")


class _PreciseSelector(selectors.EpollSelector):
    """A selector that waits with select(2), because epoll rounds up to whole milliseconds."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            return super().select()
        if timeout > 0 and not select.select([self], [], [], timeout)[0]:
            return []
        return super().select(0)


class _DelayQueue:
    """Runs each action a fixed time after it was added, in order, with one timer for all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._actions: deque[tuple[float, Callable[[], None]]] = deque()

    def add(self, action: Callable[[], None]) -> None:
        due = self._loop.time() + self._seconds
        if not self._actions:
            self._loop.call_at(due, self._run_due)
        self._actions.append((due, action))

    def _run_due(self) -> None:
        while self._actions and self._actions[0][0] <= self._loop.time():
            self._actions.popleft()[1]()
        if self._actions:
            self._loop.call_at(self._actions[0][0], self._run_due)


class _Side(asyncio.BufferedProtocol):
    """One socket of a proxied connection. What it reads goes to `peer`, through `delay` if any."""

    transport: asyncio.Transport
    peer: "_Side"

    def __init__(self, delay: _DelayQueue | None) -> None:
        self._delay = delay

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.pause_reading()  # Until both sides are connected.

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._forward(partial(self.peer.write, bytes(_READ_BUFFER[:nbytes])))

    def connection_lost(self, exc: Exception | None) -> None:
        self._forward(self.peer.transport.close)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def _forward(self, action: Callable[[], None]) -> None:
        if self._delay:
            self._delay.add(action)
        else:
            action()


async def _connect(accepted: socket.socket, port: int, delay: _DelayQueue) -> None:
    loop = asyncio.get_running_loop()
    client, server = _Side(None), _Side(delay)
    client.peer, server.peer = server, client
    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    await loop.create_connection(lambda: server, _LOOPBACK, port)
    await loop.connect_accepted_socket(lambda: client, accepted)
    delay.add(client.transport.resume_reading)
    delay.add(server.transport.resume_reading)


async def _serve(listener: socket.socket, port: int, round_trip: float) -> None:
    loop, delay = asyncio.get_running_loop(), _DelayQueue(round_trip)
    loop.add_reader(sys.stdin, os._exit, 0)
    listener.setblocking(False)
    while True:
        accepted, _ = await loop.sock_accept(listener)
        await _connect(accepted, port, delay)


def _main(listener_fd: str, port: str, round_trip: str) -> None:
    loop = asyncio.SelectorEventLoop(_PreciseSelector())
    listener = socket.socket(fileno=int(listener_fd))
    loop.run_until_complete(_serve(listener, int(port), float(round_trip)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
