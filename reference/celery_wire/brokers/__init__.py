"""RabbitMQ and Redis behind one interface."""

from celery_wire.brokers.base import Broker, Consumer, Listener, Parking, Subscription
from celery_wire.brokers.urls import AMQP_SCHEMES, REDIS_SCHEMES, check_url
from celery_wire.errors import ConfigurationError
from celery_wire.settings import Settings

__all__ = ["Broker", "Consumer", "Listener", "Parking", "Subscription", "open_broker"]


def open_broker(settings: Settings) -> Broker:
    """Nothing connects until it is used. Only the chosen broker's library is imported."""
    if not settings.broker_url:
        raise ConfigurationError("no broker: pass broker=URL, or set CELERY_BROKER_URL")
    if check_url("broker", settings.broker_url, AMQP_SCHEMES + REDIS_SCHEMES) in REDIS_SCHEMES:
        from celery_wire.brokers.redis.broker import RedisBroker

        return RedisBroker(settings.broker_url, settings)
    from celery_wire.brokers.rabbitmq.broker import RabbitBroker

    return RabbitBroker(settings.broker_url, settings)
