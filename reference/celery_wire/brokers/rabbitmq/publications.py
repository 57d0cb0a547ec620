"""What is published on RabbitMQ for a send, a broadcast and a copy of a delivery. No I/O."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import amqp
from msgspec import Struct, structs

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.messages import Incoming, Outgoing, copied_properties, to_amqp
from celery_wire.brokers.rabbitmq.parking_queues import (
    ParkingQueue,
    ParkingRecord,
    write_parking_record,
)
from celery_wire.errors import SendRefused
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.protocol.safety.revocation import Revocation, write_revocation
from celery_wire.protocol.text import brief


class Publication(Struct, frozen=True):
    """A message, where it goes, and what has to be declared first."""

    exchange: str
    routing_key: str
    message: Outgoing
    mandatory: bool = True
    # What must exist first: for each, a key to remember it by, and how to declare it.
    needs: Sequence[tuple[Hashable, Callable[[Any], None]]] = ()

    @classmethod
    def into(cls, queue: str, arguments: dict[str, Any], message: Outgoing) -> "Publication":
        """For one of our own durable queues."""
        declare = partial(topology.declare_own, name=queue, arguments=arguments)
        return cls(topology.OWN_EXCHANGE.name, queue, message, needs=[(queue, declare)])

    @classmethod
    def into_existing(cls, queue: str, message: Outgoing) -> "Publication":
        """For a queue whose arguments we do not know, and so cannot declare."""
        exchange, bind = topology.OWN_EXCHANGE.name, partial(topology.bind_own, name=queue)
        return cls(exchange, queue, message, needs=[((exchange, queue), bind)])


def publication_of(send: Send) -> Publication:
    route = send.route
    for name in (route.exchange, route.routing_key):
        if len(name.encode(errors="surrogatepass")) > 255:
            raise SendRefused(f"{brief(name, 80)} is longer than the 255 bytes that AMQP allows")
    needs = [
        (
            (queue.name, queue.bound_exchange.name, queue.binding_key),
            partial(topology.declare_task_queue, queue=queue),
        )
        for queue in route.declare
    ]
    return Publication(
        route.exchange, route.routing_key, to_amqp(send.message), route.mandatory, needs
    )


def broadcast_of(exchange: Exchange, routing_key: str, message: Message) -> Publication:
    needs = [
        ((exchange.name, exchange.type), partial(topology.declare_exchange, exchange=exchange))
    ]
    return Publication(exchange.name, routing_key, to_amqp(message), needs=needs)


def stream_record(
    stream: tuple[str, dict[str, Any]], body: bytes, **properties: Any
) -> Publication:
    return Publication.into(*stream, Outgoing.of(body, {"delivery_mode": 2, **properties}))


def revocation_record(revocation: Revocation, now: float) -> Publication:
    body = write_revocation(revocation)
    return stream_record(
        topology.REVOKED_STREAM, body, content_type="application/json", timestamp=int(now)
    )


def parking_record(record: ParkingRecord) -> Publication:
    body = write_parking_record(record)
    return stream_record(topology.PARKING_STREAM, body, content_type="application/json")


def parked_copy(place: ParkingQueue, original: Incoming) -> Publication:
    copy = Outgoing.of(original.body, copied_properties(original, {}))
    return Publication.into(place.name, place.arguments, copy)


def queued_copy(
    queue: str, original: Incoming | amqp.Message, headers: dict[str, Any]
) -> Publication:
    """It goes to the back of a queue that exists, with these headers added."""
    copy = Outgoing.of(original.body or b"", copied_properties(original, headers))
    return Publication.into_existing(queue, copy)


def requeued_copy(queue: str, original: Incoming) -> Publication:
    """For a temporary queue, which may have ended meanwhile."""
    copy = Outgoing.of(original.body, copied_properties(original, {}))
    return Publication("", queue, copy, mandatory=False)


# It reaches no queue. Only RabbitMQ's reaction to it matters.
PROBE = structs.replace(broadcast_of(topology.OWN_EXCHANGE, "", Message(b"")), mandatory=False)
