"""Revokes and counts of attempts, kept in RabbitMQ."""

from celery_wire.brokers.base import ATTEMPTS_LIFETIME
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.messages import Outgoing
from celery_wire.brokers.rabbitmq.publisher import Publication, Publisher
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.protocol.safety.revocation import (
    REVOKE_LIFETIME,
    Revocation,
    read_revocation,
    write_revocation,
)

_COUNTER_ARGUMENTS = {"x-queue-type": "classic", "x-expires": ATTEMPTS_LIFETIME * 1000}


class RabbitRevocations:
    """A count is the length of a small queue of its own."""

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._publisher = publisher
        self._revoked = StreamLog(address, publisher, "celery-wire.revoked", max_age="90D")

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> float:
        body = write_revocation(revocation)
        self._revoked.append(body, content_type="application/json", timestamp=int(now))
        return now + REVOKE_LIFETIME

    def read(self) -> list[tuple[Revocation, float]]:
        return [
            (read_revocation(record.body), record.properties.get("timestamp", 0) + REVOKE_LIFETIME)
            for record in self._revoked.read()
        ]

    def forget(self, before: float) -> None:
        """The stream drops old records by itself."""

    def attempts(self, fingerprint: str) -> int:
        name = topology.own_name("attempts", fingerprint)
        return self._publisher.on_channel(lambda c: topology.count_messages(c, name)) or 0

    def count_attempt(self, fingerprint: str) -> None:
        name = topology.own_name("attempts", fingerprint)
        self._publisher.on_channel(lambda c: topology.declare_durable(c, name, _COUNTER_ARGUMENTS))
        self._publisher.publish([Publication("", name, Outgoing.of(b"", {"delivery_mode": 2}))])

    def forget_attempts(self, fingerprint: str) -> None:
        name = topology.own_name("attempts", fingerprint)
        self._publisher.on_channel(lambda channel: channel.queue_delete(name))
