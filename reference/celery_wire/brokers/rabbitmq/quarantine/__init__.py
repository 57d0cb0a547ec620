"""Quarantined messages on RabbitMQ (SAFE-019)."""

from celery_wire.brokers.rabbitmq.quarantine.review import RabbitQuarantine, quarantined_copy
from celery_wire.brokers.rabbitmq.quarantine.store import append

__all__ = ["RabbitQuarantine", "append", "quarantined_copy"]
