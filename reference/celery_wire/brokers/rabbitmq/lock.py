"""A lock on RabbitMQ: an exclusive queue, which ends with its connection."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import amqp

from celery_wire.brokers.rabbitmq.connection import Address, Connection

logger = logging.getLogger(__name__)

# RabbitMQ frees the lock of a host that has been silent for two of these, in seconds.
_HEARTBEAT = 60
_POLL_SECONDS = 0.2


class Lock:
    """Held for as long as its connection is open."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self._channel = connection.open_channel()
        if not self._try(name):
            logger.warning("Waiting for another command, which holds %s", name)
            while not self._try(name):
                self.wait(_POLL_SECONDS)

    def keep(self, seconds: float = 0) -> None:
        """Raises if the connection, and with it the lock, is lost."""
        self.connection.pump(seconds)
        self.connection.heartbeat_tick()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.keep(_POLL_SECONDS)

    def _try(self, name: str) -> bool:
        try:
            arguments = {"x-queue-type": "classic"}
            self._channel.queue_declare(name, exclusive=True, arguments=arguments)
        except amqp.ResourceLocked:
            return False
        # A policy's `expires` would delete a queue that has no consumer.
        self.connection.open_channel().basic_consume(name)
        return True


@contextmanager
def holding_lock(address: Address, name: str) -> Iterator[Lock]:
    """Waits until no other process holds it."""
    with address.reachable():
        connection = address.connect(_HEARTBEAT)
    try:
        with address.reachable():
            lock = Lock(connection, name)
        yield lock
    finally:
        connection.shut()
