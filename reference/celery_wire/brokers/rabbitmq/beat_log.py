"""One connection's view of the stream that holds beat's state (the spec's appendix)."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

import amqp

from celery_wire.brokers.base import Refusals
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Connection
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publications import Publication

# Only the latest state counts, and a reader goes through all that is kept.
ARGUMENTS = topology.stream_arguments() | {"x-max-length-bytes": 2**22}
_PREFETCH = 100


class BeatLog:
    """Follows the stream, and publishes in transactions.

    A message with a body is a state. An empty one with a `correlation_id` is a claim to write the
    next state, and wins if it names the head: the latest state or winning claim.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self._name = name
        self.state: bytes | None = None
        self.head = "start"
        # While the head is a claim: since when this reader has waited for the state that follows.
        self.claimed_since: float | None = None
        self._awaited: str | None = None
        self._channel: Any = None
        self._returned: Refusals = {}

    def catch_up(self) -> None:
        """Read the stream from its start, and go on reading it."""
        channel = self.connection.open_channel()
        topology.declare_own(channel, self._name, ARGUMENTS)
        channel.basic_qos(0, _PREFETCH, False)
        start = {"x-stream-offset": "first"}
        channel.basic_consume(self._name, callback=self._receive, arguments=start)
        self.append(new_id())

    def append(
        self,
        message_id: str,
        body: bytes = b"",
        follows: str | None = None,
        along_with: Sequence[Publication] = (),
    ) -> Refusals:
        """Return once the message has been read back, and so has all that came before it."""
        properties = {"delivery_mode": 2, "message_id": message_id, "correlation_id": follows}
        self._awaited = message_id
        record = Publication(topology.OWN_EXCHANGE.name, self._name, Outgoing.of(body, properties))
        refusals = self.publish([*along_with, record])
        if (record.exchange, record.routing_key) in refusals:
            raise ConnectionResetError(f"the stream {self._name} has been deleted")
        self.connection.wait_until(lambda: self._awaited is None)
        return refusals

    def publish(self, publications: Sequence[Publication]) -> Refusals:
        """In one transaction, so that a beat that is killed has published all or none."""
        if self._channel is None:
            self._channel = self.connection.open_channel()
            self._channel.events["basic_return"].add(self._on_return)
            self._channel.tx_select()
        self._returned = {}
        try:
            for each in publications:
                self._channel.basic_publish(each.message, each.exchange, each.routing_key, True)
            self._channel.tx_commit()
        except amqp.ChannelError:
            # py-amqp has opened the channel again, but not for transactions.
            channel, self._channel = self._channel, None
            channel.close()
            raise
        return self._returned

    def _on_return(self, _: Exception, exchange: str, routing_key: str, __: object) -> None:
        cause = f"no queue is bound to exchange {exchange!r} by key {routing_key!r}"
        self._returned[exchange, routing_key] = cause

    def _receive(self, message: Any) -> None:
        message_id = message.properties.get("message_id", "")
        if message.body:
            self.state, self.head, self.claimed_since = bytes(message.body), message_id, None
        elif message.properties.get("correlation_id") == self.head:
            self.head, self.claimed_since = message_id, time.monotonic()
        if message_id == self._awaited:
            self._awaited = None
        message.channel.basic_ack(message.delivery_tag)


def new_id() -> str:
    return uuid.uuid4().hex
