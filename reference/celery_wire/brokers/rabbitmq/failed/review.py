"""Listing, retrying and dropping a queue's failed tasks."""

import threading
import time
import uuid
from contextlib import ExitStack
from functools import partial
from typing import Any

from celery_wire.brokers.base import Decide, Decision
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address, Connection
from celery_wire.brokers.rabbitmq.failed.log import Failed, FailedLog
from celery_wire.brokers.rabbitmq.lock import Lock, holding_lock
from celery_wire.brokers.rabbitmq.publications import Publication
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.quarantine import records
from celery_wire.brokers.rabbitmq.stream_reader import on_any_node, read_stream
from celery_wire.protocol.headers import SENT_HEADER

# A command that is killed can leave this many tasks both sent again and listed.
_BATCH = 50


class RabbitFailed:
    """The KeptStore interface for failed tasks. It reads each record once, and remembers it."""

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._address = address
        self._publisher = publisher
        # For each queue, what was read, and the headers of the last record, with its offset.
        self._logs: dict[str, tuple[FailedLog, dict[str, Any]]] = {}
        self._reading = threading.RLock()

    def count(self, queue: str) -> int:
        return len(on_any_node(self._address, partial(self.read, queue)))

    def review(self, queue: str, decide: Decide) -> None:
        failed = on_any_node(self._address, partial(self.read, queue))
        batch: dict[str, Decision] = {}
        with ExitStack() as stack:
            lock, unclaimed = None, failed
            for digest, each in failed.items():
                if digest not in unclaimed or (decision := decide(each.kept)) is Decision.KEEP:
                    continue
                if lock is None:
                    name = topology.own_name("failed-lock", queue)
                    lock = stack.enter_context(holding_lock(self._address, name))
                    unclaimed = self._read_to_the_end(queue, lock)
                    stack.callback(self._carry_out, queue, batch, failed, lock)
                if digest in unclaimed:  # Otherwise another operator was first.
                    batch[digest] = decision
                if len(batch) == _BATCH:
                    self._carry_out(queue, batch, failed, lock)

    def read(
        self, queue: str, connection: Connection, bookmark: str | None = None
    ) -> dict[str, Failed]:
        """By digest, oldest first."""
        with self._reading:
            log, last = self._logs.pop(queue, (FailedLog(queue), {}))
            start = last.get("x-stream-offset", "first")
            messages = read_stream(connection, _stream(queue), bookmark, start)
            # Unless the last record is still there, the stream was deleted and made again.
            if last and getattr(next(messages, None), "headers", None) != last:
                log, last = FailedLog(queue), {}
                messages = read_stream(connection, _stream(queue), bookmark)
            for message in messages:
                log.add(records.read_record(message.body or b"", last := message.headers or {}))
            self._logs[queue] = log, last
            return log.unexpired(time.time())

    def _read_to_the_end(self, queue: str, lock: Lock) -> dict[str, Failed]:
        """In a cluster, this node may not yet have the removals of the lock's last holder."""
        bookmark = uuid.uuid4().hex
        record = records.write_bookmark(bookmark)
        with self._reading, self._address.reachable():  # No other thread may pass the bookmark.
            self._publisher.publish([Publication.into_existing(_stream(queue), record)])
            return self.read(queue, lock.connection, bookmark)

    def _carry_out(
        self, queue: str, batch: dict[str, Decision], failed: dict[str, Failed], lock: Lock
    ) -> None:
        decisions = batch.copy()
        batch.clear()
        copies = []
        for digest in (digest for digest in decisions if decisions[digest] is Decision.REPLAY):
            original = failed[digest].entry.original
            original.add_headers({SENT_HEADER: time.time()})
            copies.append(Publication.into_existing(queue, records.replayed_copy(original)))
        with self._address.reachable():
            lock.keep()
        # In this order, so that an interruption loses none.
        self._publisher.publish(copies)
        removals = map(records.write_removal, decisions)
        self._publisher.publish([Publication.into_existing(_stream(queue), r) for r in removals])


def _stream(queue: str) -> str:
    return topology.own_name("failed", queue)
