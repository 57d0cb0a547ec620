"""The suite's own access to the brokers, through pika and redis-py and never through kombu."""

from celery_conform.wire.rabbitmq import RabbitWire
from celery_conform.wire.redis import RedisWire, ResultStore

Wire = RabbitWire | RedisWire

__all__ = ["RabbitWire", "RedisWire", "ResultStore", "Wire"]
