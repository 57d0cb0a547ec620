"""The isolated part of a broker in which a case's adapters run."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from celery_conform.drivers.base import Driver
from celery_conform.servers.proxy import Proxy
from celery_conform.wire import ResultStore, Wire


@dataclass
class Namespace:
    """A Redis database or RabbitMQ virtual host, with a result store if the case asked for one.

    Closing `cleanup` ends the adapters that were started in it.
    """

    settings: dict[str, Any]
    wire: Wire
    result_store: ResultStore | None
    cleanup: ExitStack
    drivers: list[Driver] = field(default_factory=list)
    proxies: list[Proxy] = field(default_factory=list)
