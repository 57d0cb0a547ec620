"""What operators read and change on RabbitMQ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from celery_wire.brokers.base import Counts, DecideQueued, KeptStore, QueueFigures
from celery_wire.brokers.rabbitmq import queued, topology
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.failed import RabbitFailed
from celery_wire.brokers.rabbitmq.messages import Outgoing, copied_properties
from celery_wire.brokers.rabbitmq.parking_queues import parking_queues_of, read_parking_record
from celery_wire.brokers.rabbitmq.pauses import pause_record, read_paused
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.quarantine import RabbitQuarantine
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.brokers.rabbitmq.stream_reader import on_any_node, read_stream
from celery_wire.brokers.rabbitmq.survey import Survey
from celery_wire.errors import SendRefused
from celery_wire.protocol.message import Delivery

_UNPARK_BATCH = 200


class RabbitAdmin:
    """The QueueAdmin interface on RabbitMQ."""

    lists_tasks = False

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher
        failed = RabbitFailed(address, publisher)
        self.failed: KeptStore = failed
        self.quarantine: KeptStore = RabbitQuarantine(address, publisher)
        self._survey = Survey(self.quarantine, failed)
        self._parking = StreamLog(address, publisher, *topology.PARKING_STREAM)

    def queues(self) -> list[str]:
        def read(connection: Connection) -> set[bytes]:
            return {each.body for each in read_stream(connection, topology.QUEUES_STREAM[0])}

        return sorted(name.decode() for name in on_any_node(self._address, read) if name)

    def exists(self, queue: str) -> bool:
        fits = len(queue.encode(errors="replace")) <= 255
        return (
            fits
            and self._publisher.on_channel(partial(topology.count_messages, name=queue)) is not None
        )

    def counts(self, queue: str) -> Counts:
        def count(name: str) -> int:
            return self._publisher.on_channel(lambda c: topology.count_messages(c, name)) or 0

        parked = sum(map(count, self.parking_queues(queue)))
        return Counts(count(queue), parked, self.quarantine.count(queue))

    def parking_queues(self, queue: str) -> list[str]:
        """The names of all that may exist, shortest step first."""
        records = []
        with suppress(SendRefused):
            records = [read_parking_record(record.body) for record in self._parking.read()]
        return [each.name for each in parking_queues_of(queue, filter(None, records))]

    def survey(self, queues: Sequence[str]) -> dict[str, QueueFigures]:
        return on_any_node(self._address, partial(self._survey.take, queues))

    def ready(self, queue: str, skip: int = 0) -> Iterator[Delivery]:
        return iter(())

    def parked(self, queue: str, skip: int = 0) -> Iterator[tuple[float, Delivery]]:
        return iter(())

    def review_ready(self, queue: str, decide: DecideQueued) -> int:
        return queued.review(self._address, self._publisher, queue, queue, decide)

    def review_parked(self, queue: str, decide: DecideQueued) -> int:
        # A message only ever moves to a shorter step, so none gets past the review.
        names = reversed(self.parking_queues(queue))
        return sum(queued.review(self._address, self._publisher, n, queue, decide) for n in names)

    def paused(self) -> set[str]:
        return on_any_node(self._address, read_paused)

    def set_paused(self, queue: str, is_paused: bool) -> None:
        self._publisher.publish([pause_record(queue, is_paused)])
        self._survey.forget()

    def unpark(self, queue: str) -> int:
        moved = 0
        for name in self.parking_queues(queue):
            for batch in self._take_batches(name, _UNPARK_BATCH):
                self._publisher.publish([Publication("", queue, _copy(each)) for each in batch])
                with self._address.reachable():
                    batch[-1].channel.basic_ack(batch[-1].delivery_tag, multiple=True)
                moved += len(batch)
        return moved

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
