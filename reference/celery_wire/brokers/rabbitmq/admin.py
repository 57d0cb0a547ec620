"""The parked and quarantined messages on RabbitMQ."""

from collections.abc import Iterator, Sequence
from typing import Any

from celery_wire.brokers.base import Counts, Decide, Decision
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.frames import PROPERTIES_OFFSET
from celery_wire.brokers.rabbitmq.messages import Outgoing, copied_properties, from_amqp
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.safety.headers import LABEL_HEADER
from celery_wire.protocol.safety.quarantine import Quarantined, read_label

_UNPARK_BATCH = 200


class RabbitAdmin:
    """The QueueAdmin interface on RabbitMQ."""

    lists_parked = False

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher
        self._register = StreamLog(address, publisher, *topology.QUEUES_STREAM)

    def queues(self) -> list[str]:
        return sorted({record.body.decode() for record in self._register.read()})

    def counts(self, queue: str) -> Counts:
        def count(name: str) -> int:
            return self._publisher.on_channel(lambda c: topology.count_messages(c, name)) or 0

        parked = (topology.parking_queue(queue, step)[0] for step in topology.PARKING_STEPS)
        return Counts(
            count(queue), sum(map(count, parked)), count(topology.quarantine_queue(queue)[0])
        )

    def review_quarantine(self, queue: str, decide: Decide) -> None:
        for kept in self._take(topology.quarantine_queue(queue)[0]):
            fields = (kept.properties.get("application_headers") or {}).pop(LABEL_HEADER, {})
            label, body = read_label(fields, f"{queue}-{kept.delivery_tag}"), kept.body or b""
            size = int(fields.get("content_header_size", 0))
            message = Message(body[size:]) if size else from_amqp(kept)
            decision = decide(Quarantined(label, queue, message.body, message))
            if decision is Decision.REPLAY:
                packed = Outgoing(message.body, body[PROPERTIES_OFFSET:size])
                self._publisher.publish([Publication("", queue, packed if size else _copy(kept))])
            if decision is not Decision.KEEP:
                with self._address.reachable():
                    kept.channel.basic_ack(kept.delivery_tag)

    def soonest_parked(self, queues: Sequence[str], limit: int) -> list[tuple[float, Delivery]]:
        return []

    def unpark(self, queue: str) -> int:
        moved = 0
        for step in topology.PARKING_STEPS:
            for batch in self._take_batches(topology.parking_queue(queue, step)[0], _UNPARK_BATCH):
                self._publisher.publish([Publication("", queue, _copy(each)) for each in batch])
                with self._address.reachable():
                    batch[-1].channel.basic_ack(batch[-1].delivery_tag, multiple=True)
                moved += len(batch)
        return moved

    def _take(self, name: str) -> Iterator[Any]:
        return (message for batch in self._take_batches(name, 1) for message in batch)

    def _take_batches(self, name: str, size: int) -> Iterator[list[Any]]:
        """The messages that are there now. Those not acknowledged go back, in their order."""
        if self._publisher.on_channel(lambda c: topology.count_messages(c, name)) is None:
            return
        with self._address.reachable():
            connection = self._address.connect()
        try:
            with self._address.reachable():
                channel = connection.open_channel()
                first = channel.basic_get(name)
            if first is None:
                return
            left = first.delivery_info["message_count"]
            yield [first]
            while left > 0:
                with self._address.reachable():
                    batch = list(
                        filter(None, (channel.basic_get(name) for _ in range(min(left, size))))
                    )
                if not batch:
                    return
                left -= len(batch)
                yield batch
        finally:
            connection.shut()


def _copy(message: Any) -> Outgoing:
    return Outgoing.of(message.body or b"", copied_properties(message, {}))
