"""Trying a write again: for as long as an outage lasts, but only for a while after a refusal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from celery_wire.errors import BackendUnavailable, BrokerUnavailable, CeleryWireError
from celery_wire.outage import Outage

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A refusal can pass, as when a queue is full. After this many, it counts as final.
REFUSALS_ALLOWED = 10
_REFUSAL_PAUSE = 0.5


class Refused(Exception):
    """A step was refused for good. `error` is the last refusal."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Retry(Protocol):
    """Awaits a step until it succeeds. Raises Refused after `refusals` failures of its own."""

    async def __call__(self, step: Callable[[], Awaitable[T]], refusals: float = ...) -> T: ...


class Retrier:
    """The Retry interface. All of a worker's steps share it, so an outage is logged once."""

    def __init__(self) -> None:
        self._broker = Outage("broker")
        self._backend = Outage("result backend")

    async def __call__(
        self, step: Callable[[], Awaitable[T]], refusals: float = REFUSALS_ALLOWED
    ) -> T:
        outage, refused = None, 0
        while True:
            try:
                value = await step()
            except (BrokerUnavailable, BackendUnavailable) as error:  # SAFE-025
                outage = self._backend if isinstance(error, BackendUnavailable) else self._broker
                outage.failed(error)
                pause = outage.pause
            except Exception as error:  # Whatever one message causes must not stop the worker.
                if (refused := refused + 1) >= refusals:
                    raise Refused(error) from None
                if refused == 1:
                    is_unexpected = not isinstance(error, CeleryWireError)
                    logger.warning("Trying again: %s", error, exc_info=is_unexpected)
                pause = _REFUSAL_PAUSE
            else:
                if outage:
                    outage.ended()
                return value
            await asyncio.sleep(pause)
