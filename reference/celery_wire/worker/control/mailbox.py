"""Receiving control requests, and answering them (CTRL-001 to CTRL-010)."""

import asyncio
import inspect
import logging
import math
import signal
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, NoReturn

from msgspec import structs

from celery_wire.brokers.nonblocking import AsyncBroker, BroadcastListener
from celery_wire.client.app import App
from celery_wire.concurrency import Background, all_of, first_of
from celery_wire.errors import BrokerBlocked, BrokerUnavailable, CeleryWireError
from celery_wire.outage import Outage
from celery_wire.protocol import encoding, envelope, intake
from celery_wire.protocol.control import commands, requests
from celery_wire.protocol.control.requests import Command
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.text import brief
from celery_wire.worker.extensions import Extensions
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.io.pauses import PauseSync
from celery_wire.worker.io.revocations import RevocationSync
from celery_wire.worker.options import WorkerOptions
from celery_wire.worker.service.hooks import CUSTOM_COMMAND, CommandFailed

logger = logging.getLogger(__name__)

# It gets the command's arguments, and returns the reply's value or an awaitable of it.
Handler = Callable[[Any], Any]

# A full Redis refuses subscriptions. The worker then reads the record of revokes this often.
_REOPEN_INTERVAL = 2.0
# Seconds of processor time in which a request's pattern has to match the node's name.
_MATCH_TIMEOUT = 0.25
# Celery's older names.
_ALIASES = {f"dump_{name}": name for name in ("active", "reserved", "revoked", "conf")}
_ALIASES |= {"dump_schedule": "scheduled", "dump_tasks": "registered"}


class Mailbox:
    """Each request is handled in a coroutine of its own, so a slow one delays no other."""

    def __init__(
        self,
        app: App,
        hostname: str,
        broker: AsyncBroker,
        revocations: RevocationSync,
        pauses: PauseSync,
        handlers: Mapping[str, Handler],
        using: Facilities,
        extensions: Extensions,
        options: WorkerOptions,
    ) -> None:
        self.requests = Background()
        self._app = app
        self._hostname = hostname
        self._broker = broker
        self._exchange = requests.control_exchange(app.conf.control_exchange)
        self._revocations = revocations
        self._pauses = pauses
        self._handlers = handlers
        self._offload = using.offload
        self._call_service = using.call_service
        self._extensions = extensions
        self._options = options
        self._listening = Background()
        self._is_refused = False
        self._outage = Outage("broker")

    async def open(self) -> None:
        """Return once no revoke or pause can be missed. From then on it reconnects by itself."""
        self.close()
        opened: asyncio.Future[None] = asyncio.Future()
        self._listening.start(self._listen_for_ever(opened))
        await opened

    def close(self) -> None:
        self._listening.cancel()

    def run_for_app(self, method: str, arguments: dict[str, Any]) -> None:
        """A built-in command that the app's code has asked for, in the service child."""

        async def run() -> None:
            try:
                await self._run_built_in(method, arguments)
            except Exception as error:
                logger.error("The app's call of %s failed: %s", method, brief(error))

        self.requests.start(run())

    async def _listen_for_ever(self, opened: asyncio.Future[None]) -> None:
        while True:
            try:
                await self._listen(opened)
            except CeleryWireError as error:
                if not opened.done():
                    return opened.set_exception(error)
                self._outage.failed(error)
                await asyncio.sleep(self._outage.pause)

    async def _listen(self, opened: asyncio.Future[None]) -> None:
        # In this order, so that every revoke and every pause is either heard or already on record.
        takes_commands = self._options.takes_commands
        peers = await self._count_peers() if takes_commands and self._options.says_hello else 0
        listener = await self._subscribe() if takes_commands else None

        async def catch_up() -> None:
            revokes = self._revocations.load(self._hostname, peers if listener else 0)
            await all_of(revokes, self._pauses.load())
            self._outage.ended()
            if not opened.done():
                opened.set_result(None)
            await asyncio.sleep(_REOPEN_INTERVAL if takes_commands and not listener else math.inf)

        if not listener:
            return await catch_up()
        with closing(listener):
            return await first_of(listener.run(), catch_up())

    async def _count_peers(self) -> int | None:
        """This request is addressed to no worker yet. The broker tells whether anyone got it."""
        probe = Command("ping", {}, [self._hostname])
        message = requests.write_command(probe, "json", self._app.clock.tick(), 0, Limits())
        message = await self._extensions.write_command(message, None)
        # A broker that is full must still get its worker, since only workers can empty it.
        with suppress(BrokerBlocked):
            return await self._broker.broadcast(self._exchange, "", message)
        return 0

    async def _subscribe(self) -> BroadcastListener | None:
        try:
            listener = await self._broker.listen(self._exchange, self._on_message)
        except BrokerBlocked as error:
            if not self._is_refused:
                logger.warning("Control commands go unheard for now: %s", error)
            listener = None
        self._is_refused = listener is None
        return listener

    def _on_message(self, delivery: Delivery) -> None:
        self.requests.start(self._handle(delivery))

    async def _handle(self, delivery: Delivery) -> None:
        limits, content_type = self._app.limits, delivery.message.content_type
        try:
            if content_type in limits.foreign:
                delivery = await self._extensions.read_command(delivery)
                limits = structs.replace(limits, accept=frozenset(["json"]))
            read = partial(_read_request, delivery, limits)
            command, fault = read() if intake.is_small(delivery) else await self._offload(read)
        except CeleryWireError as error:
            return logger.warning("Skipping a control message: %s", error)
        serializer = encoding.SERIALIZER_NAMES[delivery.message.content_type or ""]
        try:
            if fault:
                raise ValueError(f"invalid control request: {fault}")
            if not _is_for(command, self._hostname):
                return None
            value = await self._run(command.method, command.arguments, serializer)
            # Celery does not answer a shutdown. A hello without an answer was our own.
            if command.method == "shutdown" or (command.method == "hello" and value is None):
                return None
        except Exception as error:  # A command's fault is for its caller to hear of (CTRL-006).
            cause = str(error) if isinstance(error, CommandFailed) else brief(error)
            logger.warning("Control command %s failed: %s", brief(command.method, 80), cause)
            value = {"error": cause}
        return await self._reply(command, value, serializer, content_type)

    async def _run(self, method: Any, given: Any, serializer: str) -> Any:
        if method == commands.PAUSE:
            pause = commands.read_arguments(method, given, commands.Pause)
            self._pauses.heard(pause.queue, pause.paused)
            return {"ok": "paused" if pause.paused else "resumed"}
        if isinstance(method, str) and method in self._extensions.commands:
            await self._extensions.before_command()
            encoded = await self._call_service(CUSTOM_COMMAND, method, given, serializer)
            return encoding.SERIALIZERS[serializer].loads(encoded)
        value = await self._run_built_in(_ALIASES.get(str(method), method), given)
        return value | await self._extensions.more_stats() if method == "stats" else value

    async def _run_built_in(self, method: Any, given: Any) -> Any:
        if not isinstance(method, str) or method not in self._handlers:
            raise KeyError(method)
        kind = (commands.CONTROL | commands.INSPECT)[method]
        value = self._handlers[method](commands.read_arguments(method, given, kind))
        return await value if inspect.isawaitable(value) else value

    async def _reply(
        self, command: Command, value: Any, serializer: str, content_type: str | None
    ) -> None:
        if not (reply_to := command.reply_to):
            return

        async def send(value: Any) -> None:
            clock, limits = self._app.clock.tick(), self._app.limits
            reply = requests.write_reply(
                reply_to, command.ticket, self._hostname, value, serializer, clock, limits
            )
            message = await self._extensions.write_command(reply.message, content_type)
            await self._broker.reply(structs.replace(reply, message=message))

        try:
            await send(value)
        except BrokerUnavailable as error:
            logger.warning("Could not answer a control command: %s", error)
        except CeleryWireError as error:
            with suppress(CeleryWireError):
                await send({"error": f"the reply could not be sent: {error}"})


def _is_for(command: Command, node: str) -> bool:
    """A pattern can backtrack for hours, and only a signal interrupts that (CTRL-010)."""
    if not command.pattern:
        return command.is_for(node) or command.is_for(commands.OUR_WORKERS)

    def give_up(*_: object) -> NoReturn:
        raise ValueError("invalid pattern: it takes too long to match")

    handler = signal.signal(signal.SIGVTALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _MATCH_TIMEOUT)
        return command.is_for(node)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def _read_request(delivery: Delivery, limits: Limits) -> tuple[Command, str | None]:
    message = envelope.opened(delivery, requests.request_limits(limits)).message
    return requests.read_command(message, limits)
