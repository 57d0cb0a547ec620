"""A proxy through which Redis looks like a server with `requirepass`.

The real setting would lock out every other client, and cannot be made on a provided server.
"""

import socket
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from celery_conform.servers.proxy import Proxy


class PasswordProxy(Proxy):
    """Takes the user out of a Redis URL, and puts it back in each login that names no other.

    Redis itself still checks the password.
    """

    def __init__(self, url: str) -> None:
        user = urlsplit(url).username or ""
        self._user = unquote(user).encode()
        self.logins = 0
        super().__init__(url.replace(f"//{user}:", "//:", 1))

    def _read(self, source: socket.socket, from_server: bool) -> Iterator[bytes]:
        if from_server:
            yield from super()._read(source, from_server)
            return
        with source.makefile("rb") as stream:
            while line := stream.readline():
                if not line.startswith(b"*"):
                    yield line
                    continue
                sizes = (int(stream.readline()[1:] or 0) for _ in range(int(line[1:])))
                words = self._as_user([stream.read(size + 2)[:-2] for size in sizes])
                yield b"*%d\r\n" % len(words) + b"".join(
                    b"$%d\r\n%s\r\n" % (len(word), word) for word in words
                )

    def _as_user(self, words: list[bytes]) -> list[bytes]:
        match [word.lower() for word in words[:4]]:
            case [b"auth", _] | [b"auth", b"default", _]:
                self.logins += 1
                return [words[0], self._user, words[-1]]
            case [b"hello", _, b"auth", b"default"]:
                self.logins += 1
                return [*words[:3], self._user, *words[4:]]
        return words
