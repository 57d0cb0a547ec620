"""Failed tasks on RabbitMQ: a stream for each queue, with records in the form of a quarantine's."""

from celery_wire.brokers.rabbitmq.failed.review import RabbitFailed
from celery_wire.brokers.rabbitmq.failed.writer import FailedWriter

__all__ = ["FailedWriter", "RabbitFailed"]
