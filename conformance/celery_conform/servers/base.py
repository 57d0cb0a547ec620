"""The interface of a throwaway broker, whichever it is and wherever it runs."""

import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, get_args
from urllib.parse import quote, urlsplit

Broker = Literal["redis", "rabbitmq"]
Source = Literal["auto", "docker", "local"]
BROKERS: tuple[Broker, ...] = get_args(Broker)
SOURCES: tuple[Source, ...] = get_args(Source)

LOOPBACK = "127.0.0.1"
# On a crowded machine RabbitMQ can take minutes. A broker that exits is noticed at once.
START_TIMEOUT = 600
STOP_TIMEOUT = 60
REQUEST_TIMEOUT = 30
QUOTED_LINES = 40


class ServerError(Exception):
    """A broker could not be installed, started or managed."""


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. Clients reach the server as 127.0.0.1."""

    certificate: Path
    key: Path
    ca: Path
    # Whether each client must show a certificate that `ca` has signed.
    verifies_clients: bool = False


class Runner(Protocol):
    """The process or container in which a broker runs."""

    origin: str

    def start(self) -> None: ...

    def stop(self, kill: bool) -> None: ...

    def is_running(self) -> bool: ...

    def output(self) -> str: ...

    def run_tool(self, program: str, *arguments: str) -> None:
        """Run one of the broker's own programs beside it. Raises ServerError if that fails."""


class Server(ABC):
    """A running broker. `url` names its default database or virtual host."""

    name: Broker
    version: str
    url: str
    # The exceptions that the broker's client library raises when the broker is unreachable.
    _client_errors: tuple[type[Exception], ...]
    _poll_seconds = 0.05

    def __init__(self, runner: Runner, port: int) -> None:
        self.origin = runner.origin
        self.port = port
        self._runner = runner

    @abstractmethod
    def isolated(self) -> AbstractContextManager[str]:
        """The URL of an empty namespace, which is cleaned on exit."""

    @abstractmethod
    def login(self, url: str, user: str, password: str) -> AbstractContextManager[str]:
        """Within the block this user exists. Gives the namespace's URL with that login."""

    @abstractmethod
    def short_of_memory(self) -> AbstractContextManager[None]:
        """Within the block, the whole broker acts as it does when its memory is used up."""

    @abstractmethod
    def _handshake(self) -> str:
        """Speak the broker's protocol once, and return the version that it reports."""

    def stop(self, kill: bool = False) -> None:
        """Shut the broker down, or kill it. Its port and its files stay."""
        if self._runner.is_running():
            self._runner.stop(kill)

    def resume(self) -> None:
        """Start the broker unless it is running, and wait until it answers."""
        if not self._runner.is_running():
            self._runner.start()
        deadline = time.monotonic() + START_TIMEOUT
        while True:
            try:
                self.version = self._handshake()
                return
            except self._client_errors as error:
                if not self._runner.is_running():
                    raise self._error("exited while starting") from None
                if time.monotonic() > deadline:
                    raise self._error(f"gave no answer in {START_TIMEOUT} s: {error!r}") from None
                time.sleep(self._poll_seconds)

    def restart(self) -> None:
        self.stop()
        self.resume()

    def check(self) -> None:
        """Raise ServerError unless the broker is running."""
        if not self._runner.is_running():
            raise self._error("has exited")

    def output(self) -> str:
        """All that the broker has printed."""
        return self._runner.output()

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._client_errors as error:
            raise self._error(f"could not {action}: {str(error) or repr(error)}") from None

    def _error(self, problem: str) -> ServerError:
        tail = "\n".join(self.output().splitlines()[-QUOTED_LINES:]) or "(nothing)"
        return ServerError(f"{self.name} ({self.origin}) {problem}. Its last output:\n{tail}")


def with_login(url: str, user: str, password: str) -> str:
    parts = urlsplit(url)
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free loopback port."""
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        port = holder.getsockname()[1]
        if sys.platform == "linux":
            # With this option a server can listen on the port while our socket stays bound. The
            # kernel then gives the port to no other process, even while the server is stopped.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        else:
            holder.close()
        yield port
