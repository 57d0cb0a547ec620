"""Finding out whether a worker could use a server, without consuming or changing anything."""

from collections.abc import Sequence

from celery_wire.brokers import open_broker
from celery_wire.brokers.findings import Finding
from celery_wire.brokers.urls import REDIS_SCHEMES, check_url
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.routing import Queue
from celery_wire.settings import Settings

__all__ = ["Finding", "diagnose", "diagnose_redis_server"]


def diagnose(settings: Settings, queues: Sequence[Queue]) -> list[Finding]:
    """For a worker that consumes `queues`. It blocks, so call it outside any event loop."""
    try:
        open_broker(settings).close()
    except ConfigurationError as error:
        return [Finding("broker", "error", str(error))]
    url = settings.broker_url or ""
    if url.partition(":")[0] in REDIS_SCHEMES:
        from celery_wire.brokers.redis.diagnosis import diagnose_broker
    else:
        from celery_wire.brokers.rabbitmq.diagnosis import diagnose_broker
    if (write_url := settings.broker_write_url or url) == url:
        return diagnose_broker("broker", url, settings, queues, reads=True, writes=True)
    return [
        *diagnose_broker("broker", url, settings, queues, reads=True, writes=False),
        *diagnose_broker("write broker", write_url, settings, queues, reads=False, writes=True),
    ]


def diagnose_redis_server(url: str, subject: str) -> list[Finding]:
    """Whether it is reachable, evicts keys, and keeps them through a restart."""
    from celery_wire.brokers.redis.diagnosis import diagnose_server

    try:
        check_url(subject, url, REDIS_SCHEMES)
        return diagnose_server(subject, url, Settings().broker_timeout)
    except ConfigurationError as error:
        return [Finding(subject, "error", str(error))]
