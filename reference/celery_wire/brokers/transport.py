"""What the non-blocking connections to both brokers have in common."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NoReturn, TypeVar, cast

T = TypeVar("T")


def future_of_no_concern() -> asyncio.Future[Any]:
    """A future whose failure need not be looked at, since the loss of its connection is."""
    future = asyncio.get_running_loop().create_future()
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


class Connection(asyncio.Protocol):
    """Gathers small writes into one, and gives up on a server that has gone silent (SAFE-024)."""

    def __init__(self, timeout: float, unavailable: Callable[[str], Exception]) -> None:
        """`unavailable` makes the error to raise from the text of a cause."""
        self.timeout = timeout
        # The shortest time in which a request has been answered.
        self.round_trip = math.inf
        self._unavailable = unavailable
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._outgoing: list[bytes] = []
        self._cause: str | None = None
        self._lost = asyncio.Event()
        self._progress_at = 0.0
        self._asked_at: float | None = None
        self._unsent = 0
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return self._cause is None

    def error(self) -> Exception:
        return self._unavailable(self._cause or "not connected")

    async def wait_lost(self) -> NoReturn:
        await self._lost.wait()
        raise self.error()

    def write(self, data: bytes) -> None:
        """It is sent by `flush`, at the latest before the event loop next waits."""
        if not self._outgoing:
            self._loop.call_soon(self.flush)
        self._outgoing.append(data)

    def flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, []
        if outgoing and self._transport and self.is_open and not self._transport.is_closing():
            self._transport.write(b"".join(outgoing))

    def fail(self, cause: str) -> None:
        """Drop the connection, and fail all that waits for an answer."""
        if self.is_open:
            self._cause = cause
            if self._transport:
                self._transport.abort()
            self._lost.set()
            self.fail_requests()

    def fail_requests(self) -> None:
        raise NotImplementedError

    def awaits_answer(self) -> bool:
        raise NotImplementedError

    def expect_answer(self) -> None:
        """Call it just before a request is added to those that `awaits_answer` knows of."""
        if not self.awaits_answer():
            self._progress_at = self._asked_at = time.monotonic()
        if self._watchdog is None:
            self._watchdog = self._loop.call_later(self.timeout / 4, self._watch)

    def note_progress(self) -> None:
        self._progress_at = time.monotonic()

    def note_answer(self) -> None:
        if self._asked_at is not None:
            self.round_trip = min(self.round_trip, time.monotonic() - self._asked_at)
            self._asked_at = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(str(exc or "") or "the connection was closed")

    def _watch(self) -> None:
        self._watchdog = None
        if not (self.is_open and self._transport and self.awaits_answer()):
            return
        # A large request that is still going out cannot have been answered yet.
        unsent, self._unsent = self._unsent, self._transport.get_write_buffer_size()
        if self._unsent < unsent:
            self.note_progress()
        if time.monotonic() - self._progress_at > self.timeout:
            self.fail(f"no answer in {self.timeout:g} s")
        else:
            self._watchdog = self._loop.call_later(self.timeout / 4, self._watch)


C = TypeVar("C", bound=Connection)


class OnDemand(Generic[C]):
    """A connection that is opened when it is needed, and again after it is lost."""

    def __init__(self, connect: Callable[[], Awaitable[C]]) -> None:
        self._connect = connect
        self._connection: C | None = None
        self._connecting: asyncio.Task[C] | None = None

    @property
    def current(self) -> C | None:
        return self._connection if self._connection and self._connection.is_open else None

    async def get(self) -> C:
        if connection := self.current:
            return connection
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._open())
            self._connecting.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._connecting)

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if connection := self.current:
            connection.flush()
            connection.fail("the connection was closed")

    async def _open(self) -> C:
        self._connection = await self._connect()
        return self._connection
