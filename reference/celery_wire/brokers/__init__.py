"""RabbitMQ and Redis behind two interfaces: a blocking one for clients, and one for workers."""

from collections.abc import Callable

from celery_wire.brokers.base import Broker, Listener, Subscription
from celery_wire.brokers.nonblocking import AsyncBroker, Offload, inline
from celery_wire.brokers.read_write import AsyncReadWriteBroker, ReadWriteBroker
from celery_wire.brokers.urls import AMQP_SCHEMES, REDIS_SCHEMES, check_url
from celery_wire.errors import ConfigurationError
from celery_wire.settings import Settings

__all__ = ["Broker", "Listener", "Subscription", "open_async_broker", "open_broker"]


def open_broker(settings: Settings) -> Broker:
    """Nothing connects until it is used. Only the chosen broker's library is imported."""
    if not (url := settings.broker_url):
        raise ConfigurationError("no broker: pass broker=URL, or set CELERY_BROKER_URL")
    is_redis = check_url("broker", url, AMQP_SCHEMES + REDIS_SCHEMES) in REDIS_SCHEMES
    kind: Callable[[str, Settings], Broker]
    if is_redis:
        from celery_wire.brokers.redis.broker import RedisBroker

        kind = RedisBroker
    else:
        from celery_wire.brokers.rabbitmq.broker import RabbitBroker

        kind = RabbitBroker
    if (write_url := settings.broker_write_url or url) == url:
        return kind(url, settings)
    check_url("broker's write", write_url, REDIS_SCHEMES if is_redis else AMQP_SCHEMES)
    return ReadWriteBroker(kind(url, settings), kind(write_url, settings))


def open_async_broker(settings: Settings, offload: Offload = inline) -> AsyncBroker:
    """For URLs that `open_broker` has accepted. Nothing connects until it is used."""
    url = settings.broker_url or ""
    reader = _open_async(url, settings, offload)
    if (write_url := settings.broker_write_url or url) == url:
        return reader
    return AsyncReadWriteBroker(reader, _open_async(write_url, settings, offload))


def _open_async(url: str, settings: Settings, offload: Offload) -> AsyncBroker:
    if url.partition(":")[0] in REDIS_SCHEMES:
        from celery_wire.brokers.redis.async_broker import AsyncRedisBroker

        return AsyncRedisBroker(url, settings, offload)
    from celery_wire.brokers.rabbitmq.async_broker import AsyncRabbitBroker

    return AsyncRabbitBroker(url, settings)
