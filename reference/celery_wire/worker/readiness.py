"""Whether the worker can do its work: take a task, store its outcome and settle it."""

import asyncio
import time
from typing import NoReturn

from celery_wire.brokers.nonblocking import Consumer
from celery_wire.errors import CeleryWireError
from celery_wire.worker.core.claims import Core
from celery_wire.worker.io.connection import ConsumerConnection
from celery_wire.worker.io.outcome_store import OutcomeStore

_PROBE_INTERVAL = 5
# Seconds after which a probe with no answer counts as failed.
_PROBE_TIMEOUT = 10
# Seconds for which outcomes may wait while nothing at all is settled.
_SETTLE_TIMEOUT = 5


class Readiness:
    """Call `why_not` often, since it measures for how long nothing has been settled."""

    def __init__(
        self,
        core: Core,
        connection: ConsumerConnection,
        consumer: Consumer,
        outcomes: OutcomeStore,
        tasks_delay_probes: bool,
    ) -> None:
        self._core = core
        self._connection = connection
        self._consumer = consumer
        self._outcomes = outcomes
        self._tasks_delay_probes = tasks_delay_probes
        self._backend_problem: str | None = "the result backend has yet to answer"
        self._probed_at: float | None = None
        self._settlements, self._progress_at = 0, time.monotonic()

    def why_not(self) -> str | None:
        """A fixed sentence, with nothing of the broker's URL or of any task in it."""
        core, now = self._core, time.monotonic()
        if core.settlements != self._settlements or not core.unsettled_outcome:
            self._settlements, self._progress_at = core.settlements, now
        if self._probed_at and self._tasks_delay_probes and core.running:
            self._probed_at = now
        if core.stopping:
            return "the worker is stopping"
        if not self._connection.is_up:
            return "the worker is not connected to the broker"
        if not self._connection.queues:
            return "the worker has no queue"
        if self._consumer.is_refused:
            return "the broker takes no acknowledgement"
        if self._probed_at and now - self._probed_at > _PROBE_TIMEOUT:
            return "the result backend does not answer"
        if now - self._progress_at > _SETTLE_TIMEOUT:
            return "tasks have ended, and their outcomes cannot be stored or sent"
        return self._backend_problem

    async def probe_for_ever(self) -> NoReturn:
        while True:
            self._probed_at = time.monotonic()
            try:
                await self._outcomes.probe()
                self._backend_problem = None
            except CeleryWireError:
                self._backend_problem = "the result backend cannot be used"
            self._probed_at = None
            await asyncio.sleep(1 if self._backend_problem else _PROBE_INTERVAL)
