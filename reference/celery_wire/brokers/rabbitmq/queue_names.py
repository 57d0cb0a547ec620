"""Writing down the names of queues, since AMQP cannot list them."""

import logging
import time

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.publications import stream_record
from celery_wire.errors import BrokerUnavailable, SendRefused

logger = logging.getLogger(__name__)

_REFUSAL_PAUSE = 30


class QueueNames:
    """The queues that have had one kind of stored message. Commands find them through this."""

    def __init__(self, publisher: AsyncPublisher) -> None:
        self._publisher = publisher
        self._added: set[str] = set()
        self._retry_at = 0.0

    async def add(self, queues: set[str]) -> None:
        """If the stream is out of order, no task waits for it."""
        if not (new := queues - self._added) or time.monotonic() < self._retry_at:
            return
        names = [stream_record(topology.QUEUES_STREAM, queue.encode()) for queue in new]
        try:
            await self._publisher.publish_unless_blocked(names)
            self._added |= new
        except (BrokerUnavailable, SendRefused) as error:
            logger.warning("Commands may need -Q to find the queue %s: %s", min(new), error)
            self._retry_at = time.monotonic() + _REFUSAL_PAUSE
