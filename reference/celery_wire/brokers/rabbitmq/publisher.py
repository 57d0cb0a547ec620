"""Publishing on RabbitMQ, with confirms."""

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import amqp

from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.errors import BrokerBlocked, SendRefused
from celery_wire.per_process import PerProcess

T = TypeVar("T")

_MAX_UNCONFIRMED = 1000


class _Session:
    """A connection with one confirming channel."""

    def __init__(self, address: Address) -> None:
        self.connection = address.connect()
        self.channel = self.connection.open_channel()
        self.channel.confirm_select()
        self.channel.events["basic_ack"].add(self._on_ack)
        self.channel.events["basic_nack"].add(self._on_nack)
        self.channel.events["basic_return"].add(self._on_return)
        self.declared: set[Hashable] = set()
        self._sent = 0
        self._unconfirmed: set[int] = set()
        self._nacked: set[int] = set()
        self._returned: list[tuple[str, str]] = []

    @cached_property
    def admin_channel(self) -> Any:
        return self.connection.open_channel()

    def publish(
        self, publications: Sequence[Publication]
    ) -> tuple[list[Publication], list[Publication]]:
        """Wait for every confirm. Returns those that were nacked, and those that met no queue."""
        for publication in publications:
            for key, declare in publication.needs:
                if key not in self.declared:
                    declare(self.channel)
                    self.declared.add(key)
        self._nacked, self._returned, first = set(), [], self._sent + 1
        for each in publications:
            self.connection.wait_until(lambda: len(self._unconfirmed) < _MAX_UNCONFIRMED)
            self._sent += 1
            self._unconfirmed.add(self._sent)
            self.channel.basic_publish(
                each.message, each.exchange, each.routing_key, mandatory=each.mandatory
            )
        self.connection.wait_until(lambda: not self._unconfirmed)
        unrouted = [p for p in publications if (p.exchange, p.routing_key) in self._returned]
        return [publications[number - first] for number in self._nacked], unrouted

    def _on_ack(self, number: int, multiple: bool) -> None:
        if multiple:
            self._unconfirmed = {later for later in self._unconfirmed if later > number}
        else:
            self._unconfirmed.discard(number)

    def _on_nack(self, number: int, multiple: bool) -> None:
        self._nacked |= {n for n in self._unconfirmed if n <= number} if multiple else {number}
        self._on_ack(number, multiple)

    def _on_return(self, _: Exception, exchange: str, routing_key: str, __: object) -> None:
        self._returned.append((exchange, routing_key))


class _SessionCache:
    """One process's session, if it has one, and the lock that a thread holds to use it."""

    def __init__(self, address: Address) -> None:
        self.lock = threading.Lock()
        self._address = address
        self._session: _Session | None = None

    def get(self) -> _Session:
        """An open session. One that was closed while idle is replaced before anything is sent."""
        session, self._session = self._session, None
        if session:
            try:
                session.connection.pump()
            except (OSError, amqp.AMQPError):
                session.connection.abandon()
                session = None
        self._session = session or _Session(self._address)
        return self._session

    def discard(self) -> None:
        """Drop the connection without AMQP's closing handshake."""
        session, self._session = self._session, None
        if session:
            session.connection.abandon()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.connection.shut()


class Publisher:
    """Publishes on one connection for each process, which its threads share."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._sessions = PerProcess(lambda: _SessionCache(address))

    def publish(self, publications: Sequence[Publication]) -> None:
        """Return once RabbitMQ has confirmed all.

        Raises SendRefused if it refuses any (SAFE-026).
        """

        def publish(session: _Session) -> None:
            nacked, unrouted = session.publish(publications)
            if unrouted and not nacked:
                # The queue may have been deleted since we declared it.
                session.declared.clear()
                nacked, unrouted = session.publish(unrouted)
            if refused := {id(each) for each in nacked + unrouted}:
                error = SendRefused(
                    "RabbitMQ refused a message: its queue is full, or has failed"
                    if nacked
                    else f"no queue is bound to exchange {unrouted[0].exchange!r} "
                    f"by key {unrouted[0].routing_key!r}"
                )
                error.taken = tuple(n for n, p in enumerate(publications) if id(p) not in refused)
                raise error

        self._use(publish)

    def offer(self, publication: Publication) -> bool:
        """Publish a broadcast, and return whether it reached any queue.

        A nack is no error here: it comes from the queue of a listener that is just closing.
        """
        _, unrouted = self._use(lambda session: session.publish([publication]))
        return not unrouted

    def on_channel(self, operation: Callable[[Any], T]) -> T:
        """Run an operation other than publishing.

        It gets a second channel, because an error closes a channel and would lose its confirms.
        """
        with suppress(BrokerBlocked):
            return self._use(lambda session: operation(session.admin_channel))
        # RabbitMQ blocks only connections that have published, so a new one still works.
        with self._address.reachable():
            connection = self._address.connect()
            try:
                return operation(connection.open_channel())
            finally:
                connection.shut()

    def close(self) -> None:
        cache = self._sessions.get()
        with cache.lock:
            cache.close()

    def _use(self, operation: Callable[[_Session], T]) -> T:
        cache = self._sessions.get()
        with cache.lock, self._address.reachable():
            session = cache.get()
            try:
                if session.connection.blocked:
                    raise TimeoutError
                return operation(session)
            except SendRefused:
                raise
            except BaseException as error:
                if session.connection.blocked and isinstance(error, TimeoutError):
                    # Keep the connection. Each new one would leave one more copy in its buffer.
                    raise self._address.blocked() from None
                cache.discard()
                if isinstance(error, amqp.ChannelError):
                    refusal = SendRefused(f"RabbitMQ refused: {error}")
                    refusal.taken = None
                    raise refusal from None
                raise
