"""A RabbitMQ stream used as a durable, append-only log."""

import uuid
from contextlib import closing
from typing import Any

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.errors import BrokerBlocked

_PREFETCH = 1000
# If no end marker can be written, a reader stops after this many seconds without a record.
_IDLE_SECONDS = 1.0


class StreamLog:
    """One stream, for a client that can wait for it."""

    def __init__(
        self, address: Address, publisher: Publisher, name: str, arguments: dict[str, Any]
    ) -> None:
        self._address = address
        self._publisher = publisher
        self._name = name
        self._arguments = arguments

    def append(self, body: bytes, **properties: Any) -> None:
        message = Outgoing.of(body, {"delivery_mode": 2, **properties})
        self._publisher.publish([Publication.into(self._name, self._arguments, message)])

    def read(self) -> list[Any]:
        """Every record, oldest first, as a py-amqp message."""
        if self._publisher.on_channel(lambda c: topology.count_messages(c, self._name)) is None:
            return []
        # AMQP does not say where a stream ends, so the reader appends an empty message as a marker.
        end_marker: str | None = uuid.uuid4().hex
        try:
            self.append(b"", message_id=end_marker)
        except BrokerBlocked:
            end_marker = None
        with self._address.reachable(), closing(_Reader(self._address, self._name)) as reader:
            return reader.read_until(end_marker)


class _Reader:
    """Reads a stream from its start, on a connection of its own."""

    def __init__(self, address: Address, name: str) -> None:
        self._connection = address.connect()
        self._name = name

    def read_until(self, end_marker: str | None) -> list[Any]:
        arrived: list[Any] = []
        records: list[Any] = []
        channel = self._connection.open_channel()
        channel.basic_qos(0, _PREFETCH, False)
        start = {"x-stream-offset": "first"}
        channel.basic_consume(self._name, callback=arrived.append, arguments=start)
        if end_marker is None:
            self._connection.timeout = _IDLE_SECONDS
        while True:
            try:
                self._connection.wait_until(lambda: arrived)
            except TimeoutError:
                if end_marker:
                    raise
                return records
            self._connection.pump()
            records += [message for message in arrived if message.body]
            if end_marker and any(m.properties.get("message_id") == end_marker for m in arrived):
                return records
            channel.basic_ack(arrived[-1].delivery_tag, multiple=True)
            arrived.clear()

    def close(self) -> None:
        self._connection.shut()
