"""Moving tasks between brokers. A task leaves the source only once the target has it."""

import itertools
import select
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime

from msgspec import structs

from celery_wire.brokers.base import Broker, Consumer
from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue, Route, Send
from celery_wire.protocol.safety.quarantine import Label
from celery_wire.protocol.text import printable, shorten

_BATCH = 200
# With nothing for this many seconds, the rest has gone to somebody else.
_QUIET = 2.0
# Longer than Redis takes to count a killed consumer as dead.
_HOLDER_PATIENCE = 20.0
_HOLDER_PAUSE = 0.25


def reclaim_held(source: Broker, on_wait: Callable[[], None]) -> bool:
    """Get back what a killed worker or migration held. False if somebody still lives there."""
    deadline = time.monotonic() + _HOLDER_PATIENCE
    with closing(source.consumer("migrate")) as consumer:
        consumer.connect()
        for look in itertools.count():
            source.admin.reclaim()
            consumer.poll(time.time())
            if (is_alone := not consumer.has_peers()) or time.monotonic() > deadline:
                break
            if not look:
                on_wait()
            time.sleep(_HOLDER_PAUSE)
    return is_alone


def migrate_revocations(source: Broker, target: Broker) -> None:
    """Before the tasks, or one that was revoked would run."""
    for revocation, until in source.revocations.read():
        target.revocations.record(revocation, time.time(), until)


def migrate_queue(source: Broker, target: Broker, queue: Queue) -> Iterator[tuple[int, int]]:
    """Yields how many tasks have been moved, and of how many. Parked ones keep their ETAs."""
    source.admin.unpark(queue.name)
    total, taken, moved = source.admin.counts(queue.name).ready, 0, 0
    yield 0, total
    if not total:
        return
    with closing(source.consumer("migrate")) as consumer:
        consumer.connect()
        consumer.subscribe([queue], _BATCH)
        while taken < total and (batch := _next_batch(consumer)[: total - taken]):
            taken += len(batch)
            moved += _move(batch, consumer, target, queue)
            yield moved, total


def _next_batch(consumer: Consumer) -> list[Delivery]:
    deadline = time.time() + _QUIET
    while not (batch := consumer.poll(time.time())) and time.time() < deadline:
        select.select(consumer.sockets(), [], [], max(consumer.wake_at() - time.time(), 0))
    return batch


def _move(batch: list[Delivery], consumer: Consumer, target: Broker, queue: Queue) -> int:
    try:
        # Both errors are raised before anything is sent.
        target.publish([_send(delivery, queue) for delivery in batch])
    except (DecodeError, EncodeError) as error:
        if len(batch) > 1:
            return sum(_move([delivery], consumer, target, queue) for delivery in batch)
        reason = printable(shorten(f"cannot be migrated: {error}", 500))
        now = datetime.now(UTC).isoformat()
        consumer.quarantine(batch[0], Label(uuid.uuid4().hex[:12], reason, now, "migrate"))
        return 0
    for delivery in batch:
        consumer.ack(delivery)
    return len(batch)


def _send(delivery: Delivery, queue: Queue) -> Send:
    if delivery.defect:
        raise DecodeError(delivery.defect)
    headers = {
        name: value
        for name, value in delivery.message.headers.items()
        if name not in ("CC", "x-delivery-count")
        and not str(name).startswith(("x-death", "x-first-death", "x-last-death"))
    }
    if delivery.redelivered:
        headers["redelivered"] = True
    return Send(Route.to(queue), structs.replace(delivery.message, headers=headers))
