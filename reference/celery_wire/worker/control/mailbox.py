"""Receiving control requests, and answering them."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from socket import socket
from typing import Any

import msgspec

from celery_wire.brokers import Subscription
from celery_wire.client.app import App
from celery_wire.client.worker_context import WorkerContext
from celery_wire.errors import BrokerBlocked, BrokerUnavailable, CeleryWireError, DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.control import commands, requests
from celery_wire.protocol.control.requests import CONTROL_EXCHANGE, Command
from celery_wire.protocol.message import Message
from celery_wire.protocol.text import brief

logger = logging.getLogger(__name__)

Handler = Callable[[Any], Any]

# As long as Celery's worker waits for its neighbours.
_HELLO_TIMEOUT = 1.0
_UPKEEP_INTERVAL = 0.5
_REOPEN_INTERVAL = 2.0


class Mailbox:
    def __init__(self, app: App, hostname: str, handlers: Mapping[str, Handler]) -> None:
        self._app = app
        self._hostname = hostname
        self._handlers = handlers
        self._listener: Subscription | None = None
        self._upkeep_at = 0.0
        self._reopen_at: float | None = None
        self._neighbours: int | None = 0

    def open(self) -> None:
        self.close()
        # This is addressed to no worker yet. It tells whether there is anyone to say hello to.
        knock = Command("ping", {}, [self._hostname])
        message = requests.write_command(knock, "json", self._app.clock.tick(), 0)
        self._neighbours = 0
        # A broker that is full must still get its worker, since only workers can empty it.
        with suppress(BrokerBlocked):
            self._neighbours = self._app.broker.broadcast(CONTROL_EXCHANGE, "", message)
        try:
            self._listener = self._app.broker.subscribe(CONTROL_EXCHANGE, "")
        except BrokerBlocked as error:
            if self._reopen_at is None:
                logger.warning("Control commands go unheard for now: %s", error)
            self._neighbours, self._reopen_at = 0, time.monotonic() + _REOPEN_INTERVAL
        else:
            self._reopen_at = None

    @property
    def should_reopen(self) -> bool:
        """A full Redis refuses subscriptions."""
        return self._reopen_at is not None and time.monotonic() >= self._reopen_at

    def say_hello(self, revoked: list[str]) -> list[Any]:
        """Trade revoked ids with the other workers. Returns their answers."""
        if self._neighbours == 0:
            return []
        try:
            replies = self._app.control.broadcast(
                "hello",
                {"from_node": self._hostname, "revoked": revoked},
                reply=True,
                timeout=_HELLO_TIMEOUT,
                limit=self._neighbours,
            )
        except BrokerBlocked:
            return []
        return [answer for reply in replies or () for answer in reply.values()]

    def sockets(self) -> list[socket]:
        return [self._listener.socket()] if self._listener else []

    def poll(self, readable: set[int]) -> None:
        if self._listener is None:
            return
        now = time.monotonic()
        if self._listener.socket().fileno() in readable or now >= self._upkeep_at:
            self._upkeep_at = now + _UPKEEP_INTERVAL
            for message in self._listener.receive(0):
                self._handle(message)

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def _handle(self, message: Message) -> None:
        try:
            command, fault = requests.read_command(message, self._app.limits)
        except DecodeError as error:
            logger.warning("Skipping a control message: %s", error)
            return
        try:
            if fault:
                raise ValueError(f"invalid control request: {fault}")
            if not command.is_for(self._hostname):
                return
            value = self._run(command.method, command.arguments)
            # Celery does not answer a shutdown. A hello without an answer was our own.
            if command.method == "shutdown" or (command.method == "hello" and value is None):
                return
        except (Exception, SystemExit) as error:  # A command's fault is its caller's to hear of.
            logger.warning("Control command %s failed: %s", brief(command.method, 80), brief(error))
            value = {"error": brief(error)}
        self._reply(command, value, encoding.SERIALIZER_NAMES[message.content_type or ""])

    def _run(self, method: Any, given: Any) -> Any:
        if isinstance(method, str) and (custom := self._app.commands.get(method)):
            arguments = commands.read_arguments(method, given, custom.arguments)
            context = WorkerContext(self._app, self._hostname)
            return custom.function(context, **msgspec.structs.asdict(arguments))
        if not isinstance(method, str) or method not in self._handlers:
            raise KeyError(method)
        kind = (commands.CONTROL | commands.INSPECT)[method]
        return self._handlers[method](commands.read_arguments(method, given, kind))

    def _reply(self, command: Command, value: Any, serializer: str) -> None:
        if not (reply_to := command.reply_to):
            return

        def send(value: Any) -> None:
            clock = self._app.clock.tick()
            reply = requests.write_reply(
                reply_to, command.ticket, self._hostname, value, serializer, clock
            )
            self._app.broker.publish([reply])

        try:
            send(value)
        except BrokerUnavailable as error:
            logger.warning("Could not answer a control command: %s", error)
        except CeleryWireError as error:
            with suppress(CeleryWireError):
                send({"error": f"the reply could not be sent: {error}"})
