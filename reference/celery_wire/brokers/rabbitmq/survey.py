"""Counting what each queue has on RabbitMQ, again and again."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import amqp

from celery_wire.brokers.base import KeptStore, QueueFigures
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Connection
from celery_wire.brokers.rabbitmq.failed import RabbitFailed
from celery_wire.brokers.rabbitmq.parking_queues import parking_queues_of, read_parking_record
from celery_wire.brokers.rabbitmq.pauses import read_paused
from celery_wire.brokers.rabbitmq.quarantine.version_1 import version_1_queue
from celery_wire.brokers.rabbitmq.stream_reader import read_stream
from celery_wire.protocol.routing import cut_off_queue

# RabbitMQ logs an error each time that it is asked about a queue that is absent. So we ask again
# only after this many seconds, or once a worker has written down that it stored something.
_ABSENT_SECONDS = 300
_SOON = 10
# A quarantine can be large, so it is counted again only after this long, or when it has grown.
_QUARANTINE_SECONDS = 60


class Survey:
    """Remembers which of our queues are absent, and the size of each quarantine."""

    def __init__(self, quarantine: KeptStore, failed: RabbitFailed) -> None:
        self._quarantine = quarantine
        self._failed = failed
        self._absent_until: dict[str, float] = {}
        self._written = 0, 0
        self._quarantined: dict[str, tuple[Any, int]] = {}

    def take(self, queues: Sequence[str], connection: Connection) -> dict[str, QueueFigures]:
        channel = connection.open_channel()
        names, parking = (
            self._records(connection, stream[0])
            for stream in (topology.QUEUES_STREAM, topology.PARKING_STREAM)
        )
        if self._written != (written := (len(names), len(parking))):
            self._written, self._absent_until = written, {}
        records = [record for body in parking if (record := read_parking_record(body))]
        in_use = {record.parking_queue for record in records if record.until > time.time()}
        has_pauses = self._look(channel, topology.PAUSED_STREAM[0], _SOON)
        paused, figures = read_paused(connection) if has_pauses else set(), {}
        for queue in queues:
            own = self._look(channel, queue, _SOON)
            parked = (
                self._look(channel, each.name, 0 if each in in_use else _ABSENT_SECONDS)
                for each in parking_queues_of(queue, records)
            )
            cut_off = self._look(channel, cut_off_queue(queue).name, 3 * _SOON)
            has_failed = self._look(channel, topology.own_name("failed", queue))
            figures[queue] = QueueFigures(
                ready=own.message_count if own else 0,
                parked=sum(each.message_count for each in parked if each),
                quarantined=self._count_quarantined(channel, queue),
                failed=len(self._failed.read(queue, connection)) if has_failed else 0,
                is_paused=queue in paused,
                held=None,
                first=[],
                cut_off=cut_off.message_count if cut_off else None,
                consumers=own.consumer_count if own else 0,
            )
        return figures

    def forget(self) -> None:
        """This process has changed something."""
        self._absent_until, self._quarantined = {}, {}

    def _records(self, connection: Connection, stream: str) -> list[bytes]:
        if not self._look(connection.open_channel(), stream, _SOON):
            return []
        return [message.body for message in read_stream(connection, stream) if message.body]

    def _count_quarantined(self, channel: Any, queue: str) -> int:
        streams = (topology.own_name(kind, queue) for kind in ("quarantined", "quarantined-spare"))
        places = [self._look(channel, name) for name in (*streams, version_1_queue(queue))]
        if not any(places):
            return 0
        state = places, time.monotonic() // _QUARANTINE_SECONDS
        if queue not in self._quarantined or self._quarantined[queue][0] != state:
            self._quarantined[queue] = state, self._quarantine.count(queue)
        return self._quarantined[queue][1]

    def _look(self, channel: Any, name: str, absent_seconds: float = _ABSENT_SECONDS) -> Any:
        """RabbitMQ's answer to a passive declaration, or None."""
        if time.monotonic() >= self._absent_until.get(name, 0):
            with suppress(amqp.NotFound, amqp.ResourceLocked):
                return channel.queue_declare(name, passive=True)
            self._absent_until[name] = time.monotonic() + absent_seconds
        return None
