"""RabbitMQ and Redis behind two interfaces: a blocking one for clients, and one for workers."""

from celery_wire.brokers.base import Broker, Listener, Subscription
from celery_wire.brokers.nonblocking import AsyncBroker, Offload, inline
from celery_wire.brokers.urls import AMQP_SCHEMES, REDIS_SCHEMES, check_url
from celery_wire.errors import ConfigurationError
from celery_wire.settings import Settings

__all__ = ["Broker", "Listener", "Subscription", "open_async_broker", "open_broker"]


def open_broker(settings: Settings) -> Broker:
    """Nothing connects until it is used. Only the chosen broker's library is imported."""
    if not settings.broker_url:
        raise ConfigurationError("no broker: pass broker=URL, or set CELERY_BROKER_URL")
    if check_url("broker", settings.broker_url, AMQP_SCHEMES + REDIS_SCHEMES) in REDIS_SCHEMES:
        from celery_wire.brokers.redis.broker import RedisBroker

        return RedisBroker(settings.broker_url, settings)
    from celery_wire.brokers.rabbitmq.broker import RabbitBroker

    return RabbitBroker(settings.broker_url, settings)


def open_async_broker(settings: Settings, offload: Offload = inline) -> AsyncBroker:
    """For a URL that `open_broker` has accepted. Nothing connects until it is used."""
    url = settings.broker_url or ""
    if url.partition(":")[0] in REDIS_SCHEMES:
        from celery_wire.brokers.redis.async_broker import AsyncRedisBroker

        return AsyncRedisBroker(url, settings, offload)
    from celery_wire.brokers.rabbitmq.async_broker import AsyncRabbitBroker

    return AsyncRabbitBroker(url, settings)
