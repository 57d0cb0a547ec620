"""Having the main process publish a message for a child, which waits only a moment for that.

The pool's own pipe carries no answers to a busy process, so a child opens connections of its own.
It passes one end of each to the main process, over a socket that every child inherits.
"""

import _socket
import asyncio
import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, cast

from celery_wire.brokers import Broker
from celery_wire.errors import CeleryWireError
from celery_wire.per_process import PerProcess
from celery_wire.protocol.routing import Send
from celery_wire.worker.processes import ipc

# Seconds for which a child waits for the broker to take a message.
_TIMEOUT = 1.0


class RelayClient:
    """A child's side. Any number of threads or greenlets can use it at once."""

    def __init__(self, entry: _socket.socket, redis: Broker | None) -> None:
        self._redis = redis
        self._is_broker_well = True
        self._entry = cast(socket.socket, entry)
        self._idle: PerProcess[list[ipc.Pipe]] = PerProcess(list)

    def publish_directly(self, send: Send) -> bool:
        """A short cut on Redis, which answers at once. RabbitMQ can hold a message unanswered."""
        if not (self._redis and self._is_broker_well):
            return False
        try:
            self._redis.publish([send])
        except CeleryWireError:
            self._is_broker_well = False
            return False
        return True

    def offer(self, send: Send) -> bool:
        """Whether the broker has the message. If not, offer it again, or `Relay.publish` it."""
        idle = self._idle.get()
        try:
            pipe = self._take(idle)
            pipe.send(send)
            pipe.is_readable(None)  # Under gevent, only the poll lets the other greenlets run.
            answer = pipe.receive()
        except OSError:
            return False
        if answer is not None:
            idle.append(pipe)
        self._is_broker_well = bool(answer)
        return bool(answer)

    def _take(self, idle: list[ipc.Pipe]) -> ipc.Pipe:
        with suppress(IndexError):
            return idle.pop()
        parents, childs = ipc.socket_pair()
        try:
            socket.send_fds(self._entry, [b"."], [parents.fileno()])
        finally:
            parents.close()
        return ipc.Pipe(childs)


class Relay:
    """The main process's side. It is made before any child is forked."""

    def __init__(self, redis: Broker | None) -> None:
        self._entry, childs = ipc.socket_pair()
        self.client = RelayClient(childs, redis)
        self._connections: set[_socket.socket] = set()
        self._publishing: set[asyncio.Task[None]] = set()
        # What a child has stopped waiting for. RabbitMQ may hold it already, as in an alarm, so
        # it is awaited later and never published again.
        self._overdue: list[tuple[Send, asyncio.Task[None]]] = []

    def start(self, publish: Callable[[Send], Coroutine[Any, Any, None]]) -> None:
        """`publish` waits out an outage, and raises Refused if the broker refuses for good."""
        self._publish = publish
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._entry.fileno(), self._accept)

    async def publish(self, send: Send) -> None:
        """Publish a message that a child has reported as unsent."""
        if (index := self._find_overdue(send)) is None:
            await self._publish(send)
        else:
            entry = self._overdue[index]
            try:
                await entry[1]
            finally:
                with suppress(ValueError):
                    self._overdue.remove(entry)

    def close(self) -> None:
        self._loop.remove_reader(self._entry.fileno())
        for connection in list(self._connections):
            self._disconnect(connection)
        for publishing in self._publishing:
            publishing.cancel()

    def _accept(self) -> None:
        with suppress(BlockingIOError):
            for descriptor in socket.recv_fds(cast(socket.socket, self._entry), 1, 1)[1]:
                os.set_inheritable(descriptor, False)
                self._connections.add(connection := _socket.socket(fileno=descriptor))
                connection.setblocking(False)
                self._loop.add_reader(descriptor, self._read, connection, bytearray())

    def _read(self, connection: _socket.socket, unread: bytearray) -> None:
        try:
            data = connection.recv(ipc.CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._disconnect(connection)
        unread += data
        for send in ipc.take_values(unread):
            self._on_offer(send, partial(_answer, connection))

    def _disconnect(self, connection: _socket.socket) -> None:
        self._connections.remove(connection)
        self._loop.remove_reader(connection.fileno())
        connection.close()

    def _on_offer(self, send: Send, answer: Callable[[bool], None]) -> None:
        if (index := self._find_overdue(send)) is not None:
            if is_sent := _has_succeeded(self._overdue[index][1]):
                del self._overdue[index]
            answer(is_sent)
        elif any(each.route == send.route and not task.done() for each, task in self._overdue):
            answer(False)  # It would only wait behind that one.
        else:
            self._start_publishing(send, answer)

    def _start_publishing(self, send: Send, answer: Callable[[bool], None]) -> None:
        def give_up() -> None:
            publishing.remove_done_callback(on_done)
            self._overdue.append((send, publishing))
            answer(False)

        def on_done(_: object) -> None:
            timer.cancel()
            if _has_succeeded(publishing):
                answer(True)
            else:
                give_up()

        def on_timeout() -> None:
            if not publishing.done():  # If it is, `on_done` is about to be called.
                give_up()

        self._publishing.add(publishing := asyncio.create_task(self._publish(send)))
        publishing.add_done_callback(self._publishing.discard)
        publishing.add_done_callback(on_done)
        timer = self._loop.call_later(_TIMEOUT, on_timeout)

    def _find_overdue(self, send: Send) -> int | None:
        for index, (each, _) in enumerate(self._overdue):
            if _identity(each) == _identity(send):
                return index
        return None


def _identity(send: Send) -> tuple[object, ...]:
    """Headers are left out, as a message that is restored from the backend has one more."""
    message = send.message
    return message.correlation_id, message.headers.get("retries"), send.route, message.body


def _has_succeeded(task: asyncio.Task[None]) -> bool:
    return task.done() and not task.cancelled() and not task.exception()


def _answer(connection: _socket.socket, is_sent: bool) -> None:
    with suppress(OSError):  # The child has died.
        connection.send(ipc.encode(is_sent))
