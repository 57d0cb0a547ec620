"""Keeps entries in a stream, which is replicated and can be read without changing it.

A policy that has `expires`, `message-ttl`, `max-length`, `overflow`, `delivery-limit` or a
dead-letter exchange does not apply to a stream. It would delete from any other type of queue.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.async_publisher import AsyncPublisher
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.lock import Lock, holding_lock
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.quarantine import records
from celery_wire.brokers.rabbitmq.quarantine.snapshot import Snapshot
from celery_wire.brokers.rabbitmq.stream_reader import on_any_node, read_stream
from celery_wire.errors import BrokerUnavailable

logger = logging.getLogger(__name__)

# `max-age` and `max-length-bytes` never delete the last segment. This is the largest allowed.
_ARGUMENTS = {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 3_000_000_000}
# A stream with fewer unused bytes than this is not worth compacting for its space.
_LEAST_UNUSED = 2**20
# Seconds that a compaction waits for writes. The spec fixes it, since writers must agree.
_LONGEST_WRITE = 5
_BATCH_BYTES = 2**20


class Place:
    """The names under which one kind of entry is kept for one queue."""

    def __init__(self, kind: str, queue: str) -> None:
        self.stream = topology.own_name(kind, queue)
        # While it exists, it gets all that is sent to the stream.
        self.spare = topology.own_name(f"{kind}-spare", queue)
        self.probe = topology.own_name(f"{kind}-probe", queue)
        self.lock = topology.own_name(f"{kind}-lock", queue)

    def publication(self, record: Outgoing) -> Publication:
        return Publication.into(self.stream, _ARGUMENTS, record)


async def append(publisher: AsyncPublisher, publication: Publication) -> None:
    """A late confirm can be from a stream that a compaction had finished reading."""
    began = time.monotonic()
    await publisher.publish([publication])
    if time.monotonic() - began > _LONGEST_WRITE:
        await publisher.publish([publication])


def read_entries(address: Address, place: Place) -> Snapshot:
    """Takes no lock and writes nothing. The caller closes the snapshot."""
    # A compaction moves the entries to the spare and back, and cannot pass this order.
    names = [place.spare, place.stream, place.spare]
    return on_any_node(address, lambda connection: _read(connection, names))


def _read(connection: Connection, names: list[str], bookmark: str | None = None) -> Snapshot:
    snapshot = Snapshot()
    try:
        for name in names:
            for number, message in enumerate(read_stream(connection, name, bookmark)):
                if number == 0 and (lost := (message.headers or {}).get("x-stream-offset")):
                    logger.warning(
                        "RabbitMQ has deleted the oldest %d records of %s. Change the policy that "
                        "gives it max-age or max-length-bytes, so that it leaves out this name",
                        *(lost, name),
                    )
                snapshot.add_message(message)
    except BaseException:
        snapshot.close()
        raise
    return snapshot


@contextmanager
def locked(address: Address, publisher: Publisher, place: Place) -> Iterator["Editor"]:
    """Waits until no other process edits this place. Workers go on adding to it."""
    with holding_lock(address, place.lock) as lock:
        with address.reachable():
            editor = Editor(address, publisher, place, lock)
        with closing(editor.entries):
            yield editor


class Editor:
    """Removes entries. Its connection has the lock, and so it is the one that deletes streams."""

    def __init__(self, address: Address, publisher: Publisher, place: Place, lock: Lock) -> None:
        self._address = address
        self._publisher = publisher
        self._place = place
        self._lock = lock
        self._channel = lock.connection.open_channel()
        self._was_interrupted = topology.count_messages(self._channel, place.spare) is not None
        self._bind(place.stream)
        if self._was_interrupted:
            self._bind(place.spare)
        self.entries = self._read_all()

    @property
    def needs_compaction(self) -> bool:
        allowed = max(self.entries.used_bytes, _LEAST_UNUSED)
        return self._was_interrupted or self.entries.unused_bytes > allowed

    def remove(self, digest: str) -> None:
        with self._address.reachable():
            self._append(records.write_removal(digest))
        self.entries.add(digest)

    def compact(self) -> None:
        """Erase what was removed. Only deleting a whole stream does that. Safe to interrupt."""
        with self._address.reachable():
            self._check_that_deleting_works()
            self._move(self._place.stream, self._place.spare)
            self._move(self._place.spare, self._place.stream)

    def _check_that_deleting_works(self) -> None:
        """RabbitMQ tells channels that a stream is deleted only once every node has deleted it.

        Until then they write to the old stream, and not to a new one of its name.
        """
        probe = self._place.probe
        for _ in range(2):
            topology.declare_own(self._channel, probe, _ARGUMENTS)
            try:
                bookmark = records.write_bookmark("")
                self._publisher.publish([Publication.into(probe, _ARGUMENTS, bookmark)])
            except BrokerUnavailable as error:
                raise BrokerUnavailable(f"a node may be down ({error})") from None
            finally:
                self._channel.queue_delete(probe)

    def _move(self, source: str, target: str) -> None:
        self._bind(target)
        self._append(records.write_bookmark(""))  # A reader would wait for an empty stream.
        # What is sent from now on reaches both. What was sent earlier has arrived after this
        # time, or else is sent again by `append`.
        self._lock.wait(_LONGEST_WRITE)
        with closing(self._read_all()) as entries:
            batch, size = [], 0
            for entry in entries:
                batch.append(records.write_entry(entry))
                if (size := size + len(entry.label) + len(entry.body)) > _BATCH_BYTES:
                    self._append(*batch)
                    batch, size = [], 0
            self._append(*batch)
        self._channel.queue_delete(source)

    def _bind(self, name: str) -> None:
        topology.declare_durable(self._channel, name, _ARGUMENTS)
        topology.declare_exchange(self._channel, topology.OWN_EXCHANGE)
        self._channel.queue_bind(name, topology.OWN_EXCHANGE.name, self._place.stream)

    def _read_all(self) -> Snapshot:
        bookmark = uuid.uuid4().hex
        self._append(records.write_bookmark(bookmark))
        return _read(self._lock.connection, [self._place.stream, self._place.spare], bookmark)

    def _append(self, *messages: Outgoing) -> None:
        self._lock.keep()
        self._publisher.publish([self._place.publication(each) for each in messages])
