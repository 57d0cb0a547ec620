"""Publishing on RabbitMQ from a worker's main process, with many confirms in flight at once."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from amqp import spec

from celery_wire.brokers.rabbitmq.async_channel import Channel
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import is_lasting
from celery_wire.brokers.rabbitmq.publications import PROBE, Publication
from celery_wire.brokers.transport import OnDemand, future_of_no_concern
from celery_wire.errors import BrokerBlocked, SendRefused
from celery_wire.outage import Outage

NACKED = "RabbitMQ refused a message: its queue is full, or has failed"


@dataclass(eq=False, slots=True)
class Confirmation:
    """What RabbitMQ has said of some publications that were sent together."""

    awaited: int
    future: "asyncio.Future[Confirmation]"
    nacked: list[Publication] = field(default_factory=list)
    unrouted: list[Publication] = field(default_factory=list)


class ConfirmChannel:
    """A channel in confirm mode, which any number of callers publish on."""

    def __init__(self, connection: AsyncConnection) -> None:
        self.channel = connection.channel()
        self.channel.call(spec.Confirm.Select, "b", False)
        self.channel.on_confirm, self.channel.on_return = self._on_confirm, self._on_return
        self.channel.on_error = self._on_error
        self._connection = connection
        self._sent = 0
        self._unconfirmed: dict[int, tuple[Publication, Confirmation]] = {}
        self._returned: set[int] = set()

    def publish(self, publications: Sequence[Publication]) -> asyncio.Future[Confirmation]:
        confirmation = Confirmation(len(publications), future_of_no_concern())
        if self.channel.error:
            confirmation.future.set_exception(self.channel.error)
            return confirmation.future
        self._connection.expect_answer()
        for publication in publications:
            self._sent += 1
            self._unconfirmed[self._sent] = publication, confirmation
            self.channel.publish(publication)
        self.channel.unconfirmed = len(self._unconfirmed)
        return confirmation.future

    def _on_return(self, exchange: str, routing_key: str) -> None:
        # A return has no number. It comes just before the confirm of the message that it is for.
        for number, (each, _) in self._unconfirmed.items():
            if each.mandatory and (each.exchange, each.routing_key) == (exchange, routing_key):
                self._returned.add(number)

    def _on_confirm(self, number: int, multiple: bool, is_ack: bool) -> None:
        numbers = [n for n in self._unconfirmed if n <= number] if multiple else [number]
        for each in numbers:
            publication, confirmation = self._unconfirmed.pop(each)
            if not is_ack:
                confirmation.nacked.append(publication)
            confirmation.awaited -= 1
            if each in self._returned:
                self._returned.remove(each)
                confirmation.unrouted.append(publication)
            if not (confirmation.awaited or confirmation.future.done()):
                confirmation.future.set_result(confirmation)
        self.channel.unconfirmed = len(self._unconfirmed)

    def _on_error(self, error: Exception) -> None:
        for _, confirmation in self._unconfirmed.values():
            if not confirmation.future.done():
                confirmation.future.set_exception(error)
        self._unconfirmed = {}


class AsyncPublisher:
    """One connection, which never consumes, since an alarm would stop its acknowledgements."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection = OnDemand(self._connect)
        self._shared: ConfirmChannel | None = None
        self._without_confirms: Channel | None = None
        self._declarations: dict[Hashable, asyncio.Future[bytes]] = {}
        # The routes on which a publication has closed a channel.
        self._refused: set[tuple[str, str]] = set()
        self._outage = Outage("broker")
        self._unpublished = 0

    @property
    def is_blocked(self) -> bool:
        return bool((connection := self._connection.current) and connection.is_blocked)

    @property
    def held_up(self) -> int:
        """How many publications wait for an alarm to end, or for room in their queues."""
        return self._unpublished if self.is_blocked or self._outage.ongoing else 0

    async def publish(self, publications: Sequence[Publication]) -> None:
        """Waits out an alarm or a full queue. What RabbitMQ has taken is not sent again."""
        count, has_waited = len(publications), False
        self._unpublished += count
        try:
            while publications:
                try:
                    publications = await self.try_publish(publications)
                    cause: Exception = SendRefused(NACKED)
                except BrokerBlocked as error:
                    cause = error
                # One queue of several may be full, and each attempt would reach all the others.
                if type(cause) is SendRefused and any(each.exchange for each in publications):
                    raise cause
                if publications:
                    has_waited = True
                    self._outage.failed(cause)
                    await asyncio.sleep(self._outage.pause)
        finally:
            self._unpublished -= count
        if has_waited and not self._unpublished:
            self._outage.ended()

    async def try_publish(self, publications: Sequence[Publication]) -> list[Publication]:
        """Returns those that RabbitMQ has nacked. Raises SendRefused only for a lasting cause.

        What has been sent when an alarm begins is confirmed when it ends, and is waited for.
        """
        first = await self._publish_once(publications)
        if not first.unrouted:
            return first.nacked
        # The queue may have been deleted since we declared it.
        for key, _ in (need for each in first.unrouted for need in each.needs):
            self._declarations.pop(key, None)
        second = await self._publish_once(first.unrouted)
        if second.unrouted:
            raise SendRefused(
                f"no queue is bound to exchange {second.unrouted[0].exchange!r} "
                f"by key {second.unrouted[0].routing_key!r}"
            )
        return first.nacked + second.nacked

    async def publish_unless_blocked(self, publications: Sequence[Publication]) -> None:
        connection = await self._connection.get()
        if await connection.unless_blocked(self.try_publish(publications)):
            raise self._address.unavailable(NACKED)

    async def prepare(self, methods: Callable[[Channel], None]) -> None:
        """Send methods ahead of a publication. Raises BrokerBlocked if that would be held up.

        RabbitMQ tells a connection of an alarm only once it has published, so a probe goes first.
        """

        async def send() -> None:
            await self.try_publish([PROBE])
            methods(channel := connection.channel())
            await channel.close()

        connection = await self._connection.get()
        await connection.unless_blocked(send())

    async def offer(self, publication: Publication) -> bool:
        """Broadcast, and tell whether it reached any queue. One that is just closing nacks it."""
        connection = await self._connection.get()
        return not (await connection.unless_blocked(self._send(connection, [publication]))).unrouted

    def send_now(self, publication: Publication) -> asyncio.Future[Confirmation] | None:
        """For a queue that is known to exist. None, with nothing sent, if that would wait."""
        connection = self._connection.current
        if connection is None or connection.is_blocked:
            return None
        return self._shared_channel(connection).publish([publication])

    def send_unconfirmed(self, publication: Publication) -> bool:
        """As `send_now`, for a caller that learns in another way whether the message arrived."""
        connection = self._connection.current
        if connection is None or connection.is_blocked:
            return False
        if self._without_confirms is None or self._without_confirms.error:
            self._without_confirms = connection.channel()
        self._without_confirms.publish(publication)
        return True

    def flush(self) -> None:
        if connection := self._connection.current:
            connection.flush()

    async def connect(self) -> None:
        await self._connection.get()

    async def close(self) -> None:
        if connection := self._connection.current:
            await connection.close()
        self._connection.close()

    async def _connect(self) -> AsyncConnection:
        connection = await connect(self._address)
        self._shared, self._declarations = None, {}
        return connection

    async def _publish_once(self, publications: Sequence[Publication]) -> Confirmation:
        connection = await self._connection.get()
        if connection.is_blocked:
            raise self._address.blocked()
        try:
            return await self._send(connection, publications)
        except SendRefused as error:
            raise (error if is_lasting(error) else self._address.unavailable(str(error))) from None

    async def _send(
        self, connection: AsyncConnection, publications: Sequence[Publication]
    ) -> Confirmation:
        for declared in self._declare(connection, publications):
            if not declared.done() or declared.exception():
                await asyncio.shield(declared)
        routes = {(each.exchange, each.routing_key) for each in publications}
        if self._refused.isdisjoint(routes):
            # An error closes the channel for all who use it, whoever has caused it.
            with suppress(SendRefused):
                return await self._shared_channel(connection).publish(publications)
        self._refused |= routes
        own = ConfirmChannel(connection)
        try:
            confirmation = await own.publish(publications)
        finally:
            own.channel.close()
        self._refused -= routes
        return confirmation

    def _declare(
        self, connection: AsyncConnection, publications: Sequence[Publication]
    ) -> list[asyncio.Future[bytes]]:
        needs = {key: declare for each in publications for key, declare in each.needs}
        for key, declare in needs.items():
            known = self._declarations.get(key)
            if known is None or (known.done() and known.exception()):
                declare(channel := connection.channel())
                self._declarations[key] = channel.close()
        return [self._declarations[key] for key in needs]

    def _shared_channel(self, connection: AsyncConnection) -> ConfirmChannel:
        if self._shared is None or self._shared.channel.error:
            self._shared = ConfirmChannel(connection)
        return self._shared
