"""Where results are kept: Redis, or a reply queue on the broker."""

from collections.abc import Callable

from celery_wire.backends.base import Backend
from celery_wire.backends.rpc import RpcBackend
from celery_wire.brokers import Broker
from celery_wire.brokers.urls import REDIS_SCHEMES, check_url
from celery_wire.settings import Settings

__all__ = ["Backend", "open_backend"]


def open_backend(settings: Settings, broker: Callable[[], Broker]) -> Backend | None:
    url = settings.result_backend
    if not url:
        return None
    if url == "rpc" or check_url("result backend", url, (*REDIS_SCHEMES, "rpc")) == "rpc":
        return RpcBackend(broker(), settings)
    from celery_wire.backends.redis.backend import RedisBackend

    return RedisBackend(url, settings)
