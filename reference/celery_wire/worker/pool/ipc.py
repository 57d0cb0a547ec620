"""Values between the worker and a pool process."""

import _socket
import pickle
import select
import struct
from collections.abc import Iterable
from typing import Any

_LENGTH = struct.Struct("Q")
_CHUNK = 2**16


class Pipe:
    """One end. `multiprocessing`'s takes several times as long over a small value."""

    def __init__(self, end: _socket.socket) -> None:
        self._socket = end
        self._unread = bytearray()
        self.descriptor = end.fileno()
        self.closed = False

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        # gevent leaves this module alone. A write that yielded could be cut into by another.
        one, other = _socket.socketpair()
        for end in (one, other):
            end.settimeout(None)  # The app may have set a default timeout for all sockets.
        return cls(one), cls(other)

    def send(self, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        """Wait for the next value. Raises EOFError once the other end is closed."""
        self._fill(_LENGTH.size)
        end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
        self._fill(end)
        value = pickle.loads(self._unread[_LENGTH.size : end])
        del self._unread[:end]
        return value

    @property
    def has_buffered(self) -> bool:
        return bool(self._unread)

    def is_readable(self) -> bool:
        return self.has_buffered or bool(wait_readable([self.descriptor], 0))

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def _fill(self, size: int) -> None:
        while len(self._unread) < size:
            if not (data := self._socket.recv(max(size - len(self._unread), _CHUNK))):
                raise EOFError
            self._unread += data


def wait_readable(descriptors: Iterable[int], seconds: float) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(max(seconds, 0) * 1000)}
