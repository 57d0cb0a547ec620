"""A loopback TCP proxy in front of a test server, which simulates network faults."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    """Forwards connections to one server. `url` is the server's URL with the proxy's address."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port or 0)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = self._listener.getsockname()
        credentials, at, _ = parts.netloc.rpartition("@")
        self.url = url.replace(parts.netloc, f"{credentials}{at}127.0.0.1:{self._address[1]}", 1)
        # The number of bytes from the server that were dropped on silenced connections.
        self.dropped_bytes = 0
        self._lock = threading.Lock()
        self._mode = "open"
        self._sockets: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @property
    def open_connections(self) -> int:
        with self._lock:
            return sum(client.fileno() >= 0 for client in self._sockets[::2])

    def cut(self) -> None:
        """Close every open connection, without changing how new ones are treated."""
        with self._lock:
            sockets, self._sockets = self._sockets, []
        _shut(*sockets)

    def refuse(self) -> None:
        """Close every connection, and each new one until `restore`."""
        with self._lock:
            self._mode = "refusing"
        self.cut()

    def silence(self) -> None:
        """Stop forwarding data and closes. Only connections made after `restore` work again."""
        with self._lock:
            self._mode = "silent"
            self._silenced.update(self._sockets)

    def close_server_side(self) -> None:
        """Close every connection to the server. Its client stays connected and gets no data."""
        with self._lock:
            self._silenced.update(self._sockets)
            servers = self._sockets[1::2]
        _shut(*servers)

    def restore(self) -> None:
        """Let connections that are made from now on work."""
        with self._lock:
            self._mode = "open"

    def redirect(self, url: str) -> None:
        """Forward new connections to another server, as when a host name moves."""
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port or 0)

    def close(self) -> None:
        with self._lock:
            self._mode = "closed"
        # Closing a listener does not wake a thread that is accepting on it.
        with suppress(OSError):
            socket.create_connection(self._address).close()
        self._acceptor.join()
        self.cut()

    def _accept(self) -> None:
        with self._listener:
            while self._mode != "closed":
                client, _ = self._listener.accept()
                with self._lock:
                    self._connect(client)

    def _connect(self, client: socket.socket) -> None:
        server = None
        if self._mode in ("open", "silent"):
            with suppress(OSError):
                server = socket.create_connection(self._server)
        if server is None:
            client.close()
            return
        self._sockets += [client, server]
        if self._mode == "silent":
            self._silenced.update((client, server))
        # Before either thread starts, since each can close both sockets.
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for way in ((client, server, False), (server, client, True)):
            threading.Thread(target=self._forward, args=way, daemon=True).start()

    def _read(self, source: socket.socket, from_server: bool) -> Iterator[bytes]:
        return iter(lambda: source.recv(2**16), b"")

    def _forward(self, source: socket.socket, target: socket.socket, from_server: bool) -> None:
        with suppress(OSError):
            for data in self._read(source, from_server):
                if source not in self._silenced:
                    target.sendall(data)
                elif from_server:
                    self.dropped_bytes += len(data)
        if source not in self._silenced:
            _shut(source, target)


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
