"""Values between the worker's main process and a child: pickled, each after its length."""

import _socket
import pickle
import select
import struct
from contextlib import suppress
from typing import Any

_LENGTH = struct.Struct("Q")
CHUNK = 2**17


def socket_pair() -> tuple[_socket.socket, _socket.socket]:
    # gevent leaves this module alone. A write that yielded could be cut into by another.
    parents, childs = _socket.socketpair()
    parents.setblocking(False)
    childs.settimeout(None)  # The app may have set a default timeout for all sockets.
    return parents, childs


def encode(value: Any) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def take_values(buffer: bytearray) -> list[Any]:
    """Remove the whole values from the buffer."""
    values, start = [], 0
    with memoryview(buffer) as view:
        while len(view) - start >= _LENGTH.size:
            end = start + _LENGTH.size + _LENGTH.unpack_from(view, start)[0]
            if end > len(view):
                break
            values.append(pickle.loads(view[start + _LENGTH.size : end]))
            start = end
    del buffer[:start]
    return values


class Pipe:
    """A child's end, which blocks. `multiprocessing`'s takes several times as long a value."""

    def __init__(self, end: _socket.socket) -> None:
        self.descriptor = end.fileno()
        self._socket = end
        self._buffer = bytearray()
        self._values: list[Any] = []

    def send(self, value: Any) -> None:
        try:  # noqa: SIM105 (`suppress` is slow)
            self._socket.sendall(encode(value))
        except ConnectionError:  # The main process has ended, which `receive` reports.
            pass

    def end_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(_socket.SHUT_WR)

    def receive(self) -> Any:
        """Wait for the next value. None once the main process has closed its end."""
        while not self._values:
            try:
                data = self._socket.recv(CHUNK)
            except ConnectionError:
                return None
            if not data:
                return None
            self._buffer += data
            self._values = take_values(self._buffer)
        return self._values.pop(0)

    def is_readable(self, timeout: float | None = 0) -> bool:
        if self._values:
            return True
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return bool(poller.poll(None if timeout is None else timeout * 1000))
