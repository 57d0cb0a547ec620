"""Adding failed tasks to their stream, from a worker's main process."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.frames import PROPERTIES_OFFSET
from celery_wire.brokers.rabbitmq.messages import Outgoing, to_amqp
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.quarantine.records import Entry, write_entry
from celery_wire.brokers.rabbitmq.queue_names import QueueNames
from celery_wire.errors import EncodeError, SendRefused
from celery_wire.protocol.safety.kept import Failure, Retention

logger = logging.getLogger(__name__)


class FailedWriter:
    """It has a connection of its own, which it opens for the first failure."""

    def __init__(self, address: Address, retention: Retention) -> None:
        self._publisher = AsyncPublisher(address)
        self._retention = retention
        self._names = QueueNames(self._publisher)
        # The streams that were declared with other limits, which cannot be changed.
        self._inherited: set[str] = set()

    async def keep(self, failures: Sequence[Failure]) -> list[str]:
        queue, records, causes = failures[0].delivery.queue, [], []
        for failure in failures:
            try:
                records.append(self._record(failure))
            except EncodeError as error:
                causes.append(str(error))
        if records:
            await self._append(topology.own_name("failed", queue), records)
            await self._names.add({queue})
        return causes

    async def close(self) -> None:
        await self._publisher.close()

    def _record(self, failure: Failure) -> Outgoing:
        message = to_amqp(failure.message)
        content_header = bytes(PROPERTIES_OFFSET) + message.written
        entry = Entry.of(failure.fields(self._retention), content_header, message.body)
        if entry.size > self._retention.bytes:
            raise EncodeError("it is over failed_max_bytes")
        return write_entry(entry)

    async def _append(self, stream: str, records: Sequence[Outgoing]) -> None:
        if stream not in self._inherited:
            arguments = _arguments(self._retention)
            try:
                declared = [Publication.into(stream, arguments, each) for each in records]
                return await self._publisher.publish(declared)
            except SendRefused as error:
                if "inequivalent arg" not in str(error):
                    raise
            self._inherited.add(stream)
            logger.warning(
                "The stream %s has other limits than failed_max_age and failed_max_bytes, and "
                "the lower ones apply. To raise them, delete that stream",
                stream,
            )
        return await self._publisher.publish(
            [Publication.into_existing(stream, r) for r in records]
        )


def _arguments(retention: Retention) -> dict[str, Any]:
    # RabbitMQ deletes a whole segment at a time.
    return topology.stream_arguments(f"{math.ceil(retention.seconds)}s") | {
        "x-max-length-bytes": max(retention.bytes, 2**22)
    }
