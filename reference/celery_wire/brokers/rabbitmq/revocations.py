"""Revokes, kept in a stream on RabbitMQ (SAFE-017)."""

from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.publications import revocation_record
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.protocol.safety.revocation import REVOKE_LIFETIME, Revocation, read_revocation


class RabbitRevocations:
    """The RevocationStore interface on RabbitMQ."""

    def __init__(self, address: Address, publisher: Publisher) -> None:
        self._publisher = publisher
        self._revoked = StreamLog(address, publisher, *topology.REVOKED_STREAM)

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> None:
        self._publisher.publish([revocation_record(revocation, now)])

    def read(self) -> list[tuple[Revocation, float]]:
        return [
            (read_revocation(record.body), record.properties.get("timestamp", 0) + REVOKE_LIFETIME)
            for record in self._revoked.read()
        ]

    def forget(self, before: float) -> None:
        """The stream drops old records by itself."""
