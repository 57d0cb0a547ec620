"""What the worker offers the parts that differ between a native app and a Celery app."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from celery_wire.backends.nonblocking import Publish
from celery_wire.brokers.nonblocking import Offload
from celery_wire.worker.io.retry import Retry


class Facilities(Struct, frozen=True):
    """None of them waits."""

    publish: Publish
    offload: Offload
    retry: Retry
    # Each calls a function of the runtime's ServiceWork, by name, in the service child.
    call_service: Callable[..., Awaitable[Any]]
    # This one gets no answer, and does nothing while there is no such child.
    tell_service: Callable[..., None]
