"""Declaring queues: those shared with Celery, and ours.

`channel` is py-amqp's or our own non-blocking one, which has the same methods for declaring.
"""

import hashlib
import uuid
from typing import Any

import amqp

from celery_wire.protocol.headers import CUT_OFF_HEADER
from celery_wire.protocol.routing import Exchange, Queue

# Our own queues are reached through this one, so a user needs no right to the default exchange.
OWN_EXCHANGE = Exchange("celery-wire.direct", "direct")
# It routes by a header, since a policy's `dead-letter-routing-key` replaces a dead letter's key.
CUT_OFF_EXCHANGE = "celery-wire.cut-off"


def is_ours_to_declare(exchange: Exchange) -> bool:
    """RabbitMQ has its own exchanges already, and lets nobody declare them."""
    return not (exchange.no_declare or exchange.name.startswith("amq."))


def declare_exchange(channel: Any, exchange: Exchange) -> None:
    if is_ours_to_declare(exchange):
        channel.exchange_declare(
            exchange.name,
            exchange.type,
            passive=exchange.passive,
            durable=exchange.durable,
            auto_delete=exchange.auto_delete,
            arguments=exchange.arguments,
        )


def declare_task_queue(channel: Any, queue: Queue) -> None:
    if queue.no_declare:
        return
    declare_without_bindings(channel, queue)
    for binding in queue.all_bindings:
        exchange = binding.exchange
        declare_exchange(channel, exchange)
        channel.queue_bind(
            queue.name, exchange.name, binding.routing_key, arguments=binding.arguments
        )


def declare_without_bindings(channel: Any, queue: Queue) -> None:
    channel.queue_declare(
        queue.name,
        durable=queue.durable,
        exclusive=queue.exclusive,
        auto_delete=queue.auto_delete,
        arguments=queue.arguments,
    )


def bind_cut_off_queue(channel: Any, name: str) -> None:
    channel.exchange_declare(CUT_OFF_EXCHANGE, "headers", durable=True, auto_delete=False)
    channel.queue_bind(name, CUT_OFF_EXCHANGE, "", arguments={CUT_OFF_HEADER: name})


def declare_durable(channel: Any, name: str, arguments: dict[str, Any]) -> None:
    channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)


def declare_own(channel: Any, name: str, arguments: dict[str, Any]) -> None:
    """One of our durable queues, which its name then routes to on our exchange."""
    declare_durable(channel, name, arguments)
    bind_own(channel, name)


def bind_own(channel: Any, name: str) -> None:
    declare_exchange(channel, OWN_EXCHANGE)
    channel.queue_bind(name, OWN_EXCHANGE.name, name)


def own_name(kind: str, queue: str) -> str:
    # Names are limited to 255 bytes.
    if len(queue.encode()) > 200:
        queue = hashlib.sha256(queue.encode()).hexdigest()
    return f"celery-wire.{kind}.{queue}"


def inbox_name(exchange: Exchange) -> str:
    # A new name each time, so that the queue of a connection that is lost is not in the way.
    return f"celery-wire.{uuid.uuid4()}.{exchange.name}"


def declare_inbox(
    channel: Any, name: str, exchange: Exchange, binding_key: str, message_ttl: int
) -> None:
    """A queue that ends with its connection."""
    declare_exchange(channel, exchange)
    arguments = {"x-message-ttl": message_ttl, "x-queue-type": "classic"}
    channel.queue_declare(name, exclusive=True, auto_delete=True, arguments=arguments)
    channel.queue_bind(name, exchange.name, binding_key)


def count_messages(channel: Any, name: str) -> int | None:
    """The messages that are ready in a queue, or None if it is absent or exclusive.

    For a quorum queue that takes over 250 ms to answer, RabbitMQ says 0.
    """
    try:
        return int(channel.queue_declare(name, passive=True).message_count)
    except (amqp.NotFound, amqp.ResourceLocked):
        return None  # RabbitMQ has closed the channel, and py-amqp has opened it again.


def stream_arguments(max_age: str | None = None) -> dict[str, Any]:
    # Records are dropped a segment at a time, and never those of the last segment.
    arguments = {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 2**20}
    return arguments | {"x-max-age": max_age} if max_age else arguments


# The names and the arguments of our streams.
# AMQP cannot list queues, so those with parked, failed or quarantined tasks are written down.
QUEUES_STREAM = "celery-wire.queues", stream_arguments()
PARKING_STREAM = "celery-wire.parking", stream_arguments("7D")
REVOKED_STREAM = "celery-wire.revoked", stream_arguments("90D")
# A worker reads all of this one, so its size is limited too. It has room for 100,000 starts.
ATTEMPTS_STREAM = "celery-wire.attempts", stream_arguments("7D") | {"x-max-length-bytes": 2**24}
PAUSED_STREAM = "celery-wire.paused", stream_arguments()
STREAMS = QUEUES_STREAM, PARKING_STREAM, REVOKED_STREAM, ATTEMPTS_STREAM
