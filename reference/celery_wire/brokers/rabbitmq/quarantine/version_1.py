"""The classic queue of release 0.1. The spec allows it, so workers may still be adding to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.frames import CONTENT_HEADER
from celery_wire.brokers.rabbitmq.quarantine.records import Entry, entry_of_version_1

# An entry, and a function that deletes it from the queue.
Taken = tuple[Entry, Callable[[], None]]


def version_1_queue(queue: str) -> str:
    return topology.own_name("quarantine", queue)


@contextmanager
def take_version_1(address: Address, queue: str) -> Iterator[Iterator[Taken]]:
    """Those that are not deleted go back. The queue stays: deleting it could lose a newcomer."""
    name = version_1_queue(queue)
    with address.reachable():
        connection = address.connect()
        # py-amqp keeps only the properties that it can decode.
        content_headers: list[bytes] = []
        handle = connection.on_inbound_frame

        def note(frame: tuple[int, int, bytes]) -> Any:
            if frame[0] == CONTENT_HEADER:
                content_headers.append(frame[2])
            return handle(frame)

        def take(channel: Any) -> Iterator[Taken]:
            for _ in range(topology.count_messages(channel, name) or 0):
                if message := channel.basic_get(name):
                    entry = entry_of_version_1(content_headers[0], bytes(message.body or b""))
                    content_headers.clear()
                    yield entry, partial(channel.basic_ack, message.delivery_tag)

        connection.on_inbound_frame = note
        try:
            yield take(connection.open_channel())
        finally:
            connection.shut()
