"""Counts of attempts on RabbitMQ: one stream of changes, which each worker adds up (SAFE-006).

After a crash RabbitMQ marks a whole backlog as redelivered, so a count must cost almost nothing.
A worker starts to follow the stream when it gets its first redelivery.
"""

import asyncio
import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_channel import read_fields
from celery_wire.brokers.rabbitmq.async_connection import AsyncConnection, connect
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import is_lasting
from celery_wire.brokers.rabbitmq.messages import Incoming
from celery_wire.brokers.rabbitmq.publications import Publication, stream_record
from celery_wire.brokers.rabbitmq.stream_follower import follow
from celery_wire.brokers.transport import OnDemand
from celery_wire.concurrency import first_of
from celery_wire.errors import BrokerBlocked, BrokerUnavailable, SendRefused
from celery_wire.protocol.safety.attempts import AttemptsRecord, read_attempts, write_attempts

logger = logging.getLogger(__name__)

# Version 1 kept each count as the length of a queue of its own. A message that has such a count
# was in a crash and so is at the front of its queue, and only a worker's first ones are looked up.
_VERSION_1_LOOKUPS = 256
# A stream can be out of order while the queues work, as when a node is lost. After failing for
# this many seconds it is left unused for that many, so that it holds up no task.
_LONGEST_FAILURE, _UNUSED_FOR = 5, 60


class RabbitAttempts:
    """The AttemptStore interface on RabbitMQ."""

    def __init__(self, address: Address, publisher: AsyncPublisher) -> None:
        self._address = address
        self._publisher = publisher
        self._connection = OnDemand(self._follow)
        self._counts: Counter[str] = Counter()
        self._bookmarks: dict[str, asyncio.Event] = {}
        self._records_read = 0
        self._version_1_lookups_left = _VERSION_1_LOOKUPS
        self._failing_since = math.inf
        self._unused_until = 0.0

    async def read(self, fingerprints: Sequence[str]) -> list[int]:
        try:
            if self._is_in_use():
                connection = await self._connection.get()
                # In an alarm nothing can be written, and only workers can end it.
                with suppress(BrokerBlocked):
                    await self._catch_up(connection)
                    if await self._migrate(connection, fingerprints):
                        await self._catch_up(connection)
                self._failing_since = math.inf
        except SendRefused as error:
            self._leave_unused(math.inf, error)
        except BrokerUnavailable as error:
            self._failing_since = min(self._failing_since, time.monotonic())
            if time.monotonic() - self._failing_since < _LONGEST_FAILURE:
                raise
            self._leave_unused(_UNUSED_FOR, error)
        return [self._counts[fingerprint] for fingerprint in fingerprints]

    def write(self, record: AttemptsRecord) -> bool:
        if not self._is_in_use():
            return True
        sent = self._publisher.send_now(_publication(record))
        self._publisher.flush()
        return sent is not None

    async def sync(self) -> None:
        if self._is_in_use():
            with suppress(BrokerUnavailable, SendRefused):
                await self._publisher.publish_unless_blocked(
                    [stream_record(topology.ATTEMPTS_STREAM, b"")]
                )

    async def close(self) -> None:
        if connection := self._connection.current:
            await connection.close()
        self._connection.close()

    def _is_in_use(self) -> bool:
        return time.monotonic() >= self._unused_until

    def _leave_unused(self, seconds: float, cause: Exception) -> None:
        if self._is_in_use():
            logger.warning("Tasks that kill a whole worker cannot be counted: %s", cause)
        self._unused_until = time.monotonic() + seconds

    async def _follow(self) -> AsyncConnection:
        connection = await connect(self._address)
        self._counts.clear()
        try:
            await follow(connection, topology.ATTEMPTS_STREAM, self._on_record)
        except BaseException as error:
            connection.fail("the connection was closed")
            if isinstance(error, SendRefused) and not is_lasting(error):
                raise self._address.unavailable(str(error)) from None
            raise
        return connection

    def _on_record(self, message: Incoming) -> None:
        record = read_attempts(message.body)
        for fingerprint in record.ended:
            self._counts.pop(fingerprint, None)
        self._counts.update(record.started)
        if reached := self._bookmarks.get(message.properties.get("message_id", "")):
            reached.set()
        self._records_read += 1

    async def _catch_up(self, connection: AsyncConnection) -> None:
        """AMQP does not tell where a stream ends, so a reader marks the place itself."""
        name = uuid.uuid4().hex
        reached = self._bookmarks[name] = asyncio.Event()
        try:
            bookmark = stream_record(topology.ATTEMPTS_STREAM, b"", message_id=name)
            await self._publisher.publish_unless_blocked([bookmark])
            while not reached.is_set():
                await self._wait_for_progress(connection, reached)
        finally:
            del self._bookmarks[name]

    async def _wait_for_progress(self, connection: AsyncConnection, reached: asyncio.Event) -> None:
        read_before = self._records_read
        await first_of(reached.wait(), connection.wait_lost(), asyncio.sleep(connection.timeout))
        if self._records_read == read_before:
            connection.fail(f"no answer in {connection.timeout:g} s")
            raise connection.error()

    async def _migrate(self, connection: AsyncConnection, fingerprints: Sequence[str]) -> bool:
        """Move counts of version 1 into the stream. Returns whether there were any."""
        if not (wanted := fingerprints[: self._version_1_lookups_left]):
            return False
        self._version_1_lookups_left -= len(wanted)
        channel = connection.channel()
        # Deleting a queue gives its length, and unlike looking at it is no error if there is none.
        replies = [channel.queue_delete(topology.own_name("attempts", each)) for each in wanted]
        with suppress(SendRefused):
            await channel.close()
        lengths = [0 if r.exception() else read_fields("l", r.result())[0] for r in replies]
        # Version 1 left out the start of the first delivery.
        counts = [length and length + 1 for length in lengths]
        started = [each for each, count in zip(wanted, counts, strict=True) for _ in range(count)]
        return bool(started) and self.write(AttemptsRecord(started))


def _publication(record: AttemptsRecord) -> Publication:
    body = write_attempts(record)
    return stream_record(topology.ATTEMPTS_STREAM, body, content_type="application/json")
