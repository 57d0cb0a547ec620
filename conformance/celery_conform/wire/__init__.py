"""The suite's own access to the brokers, through pika and redis-py and never through kombu."""

from celery_conform.wire.rabbitmq import RabbitWire
from celery_conform.wire.redis import RedisWire
from celery_conform.wire.results import ResultStore

Wire = RabbitWire | RedisWire

__all__ = ["RabbitWire", "RedisWire", "ResultStore", "Wire"]
