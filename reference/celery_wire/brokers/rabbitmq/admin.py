"""The parked and quarantined messages on RabbitMQ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from celery_wire.brokers.base import Counts, Decide, Decision
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import PROPERTIES_OFFSET, Address
from celery_wire.brokers.rabbitmq.messages import Outgoing, copied_properties, from_amqp
from celery_wire.brokers.rabbitmq.publisher import Publication, Publisher
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.errors import EncodeError
from celery_wire.protocol.message import Message
from celery_wire.protocol.safety.quarantine import Label, Quarantined, read_label, write_label

_LABEL_HEADER = "celery-wire-quarantine"
_UNPARK_BATCH = 200


class RabbitAdmin:
    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher
        # AMQP cannot list queues, so the names of those with holdings are written down.
        self._register = StreamLog(address, publisher, "celery-wire.queues")
        self._registered: set[str] = set()

    def queues(self) -> list[str]:
        return sorted({record.body.decode() for record in self._register.read()})

    def counts(self, queue: str) -> Counts:
        def count(name: str) -> int:
            return self._publisher.on_channel(lambda c: topology.count_messages(c, name)) or 0

        parked = (topology.parking_queue(queue, step)[0] for step in topology.PARKING_STEPS)
        return Counts(
            count(queue), sum(map(count, parked)), count(topology.quarantine_queue(queue)[0])
        )

    def reclaim(self) -> None:
        """RabbitMQ has done so."""

    def park(self, messages: Sequence[tuple[str, Any, dict[str, Any], float]]) -> None:
        """For each: its queue, the py-amqp message, headers to add, and the seconds to wait."""
        copies = []
        for queue, original, headers, seconds in messages:
            self._note(queue)
            copy = Outgoing.of(original.body or b"", copied_properties(original, headers))
            step = topology.parking_step(seconds)
            copies.append(Publication.into(*topology.parking_queue(queue, step), copy))
        self._publisher.publish(copies)

    def quarantine(
        self, queue: str, original: Any, content_header: bytes, readable: bool, label: Label
    ) -> None:
        fields, body, copy = write_label(label), original.body or b"", None
        if readable:
            with suppress(EncodeError):
                copy = Outgoing.of(body, copied_properties(original, {_LABEL_HEADER: fields}))
        if copy is None:
            # Properties that cannot be read, or written again, travel in front of the body.
            fields["content_header_size"] = str(len(content_header))
            properties = {"application_headers": {_LABEL_HEADER: fields}, "delivery_mode": 2}
            copy = Outgoing.of(content_header + body, properties)
        self._note(queue)
        self._publisher.publish([Publication.into(*topology.quarantine_queue(queue), copy)])

    def review_quarantine(self, queue: str, decide: Decide) -> None:
        for kept in self._take(topology.quarantine_queue(queue)[0]):
            fields = (kept.properties.get("application_headers") or {}).pop(_LABEL_HEADER, {})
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

    def soonest_parked(self, queues: Sequence[str], limit: int) -> None:
        """A queue cannot be read without disturbing it."""

    def unpark(self, queue: str) -> int:
        moved = 0
        for step in topology.PARKING_STEPS:
            for batch in self._take_batches(topology.parking_queue(queue, step)[0], _UNPARK_BATCH):
                self._publisher.publish([Publication("", queue, _copy(each)) for each in batch])
                with self._address.reachable():
                    batch[-1].channel.basic_ack(batch[-1].delivery_tag, multiple=True)
                moved += len(batch)
        return moved

    def _note(self, queue: str) -> None:
        if queue not in self._registered:
            self._register.append(queue.encode())
            self._registered.add(queue)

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
