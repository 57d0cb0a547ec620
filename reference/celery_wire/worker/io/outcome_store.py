"""Storing what has become of a task, with all that follows from it in a workflow."""

import logging
from collections.abc import Sequence
from functools import partial
from time import time
from typing import Protocol

from celery_wire.backends.nonblocking import AsyncResults
from celery_wire.errors import CeleryWireError, WorkerLostError
from celery_wire.protocol import intake, results
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.settings import Settings
from celery_wire.worker.core.actions import Store
from celery_wire.worker.core.state import Claim
from celery_wire.worker.io.effects import EffectRunner
from celery_wire.worker.io.retry import Refused, Retry

logger = logging.getLogger(__name__)


class OutcomeStore(Protocol):
    """How one kind of app stores outcomes. Only `store` waits out an outage by itself."""

    async def store(self, claim: Claim, what: Store, skip_refused: bool) -> None:
        """Raises Refused, unless whatever is refused is to be skipped."""

    async def store_records(self, records: Sequence[Record]) -> None:
        """Store the results of several tasks that have no other effects."""

    async def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]: ...

    async def mark_revoked(self, task_ids: Sequence[str]) -> None:
        """Tell callers at once, unless a task has started or ended (CTRL-034, CTRL-035)."""

    async def probe(self) -> None:
        """Raises BackendUnavailable if the backend cannot be used now."""

    def close(self) -> None: ...


class NativeOutcomeStore:
    """The OutcomeStore interface for our own apps."""

    def __init__(
        self,
        outcomes: Outcomes,
        backend: AsyncResults,
        effects: EffectRunner,
        retry: Retry,
        settings: Settings,
    ) -> None:
        self._outcomes = outcomes
        self._backend = backend
        self._effects = effects
        self._retry = retry
        self._serializer, self._limits = settings.result_serializer, settings.limits

    async def store(self, claim: Claim, what: Store, skip_refused: bool) -> None:
        if what is Store.OUTCOME:
            assert claim.outcome
            effects = claim.outcome.effects
        else:
            try:
                effects = await self._retry(partial(self._effects_of, claim, what), refusals=1)
            except Refused:
                if skip_refused:
                    return
                raise
        await self._effects.run(effects, skip_refused)

    async def store_records(self, records: Sequence[Record]) -> None:
        await self._backend.store(records)

    async def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]:
        payloads = await self._backend.read(task_ids)
        return [bool(payload) and await self._is_success(payload) for payload in payloads]

    async def mark_revoked(self, task_ids: Sequence[str]) -> None:
        records = [r for each in task_ids for r in self._outcomes.revoked_elsewhere(each, time())]
        if records:
            await self._backend.store(records, only_waiting=True)

    async def probe(self) -> None:
        await self._backend.read([results.PROBE_ID])

    def close(self) -> None:
        self._backend.close()

    async def _effects_of(self, claim: Claim, what: Store) -> Effects:
        """For a task that has no process to work them out."""
        is_small = intake.is_small(claim.delivery)
        stored: bytes | None = None
        if what is Store.SUCCESSORS:
            (stored,) = await self._backend.read([claim.task.id])

        def effects(task: TaskMessage) -> Effects:
            if what is Store.SUCCESSORS:
                return self._outcomes.successors(task, self._result(stored).value, time(), True)
            assert claim.error
            end = self._outcomes.failed if what is Store.FAILURE else self._outcomes.revoked
            return end(task, claim.error, time())

        try:
            return await self._effects.compute_effects(
                lambda: effects(intake.with_body(claim.delivery, claim.task, self._limits)),
                is_small and results.are_small([stored]),
            )
        except WorkerLostError:
            if what is Store.SUCCESSORS:
                raise
            # The body kills whatever reads it. The task's own caller can still be told.
            return effects(claim.task)

    async def _is_success(self, payload: bytes | None) -> bool:
        try:
            status = await self._effects.compute(
                lambda: self._result(payload).status, results.are_small([payload])
            )
        except CeleryWireError:
            return False  # Whatever is stored there, it is no SUCCESS that can be read.
        return status == results.SUCCESS

    def _result(self, payload: bytes | None) -> Result:
        fields = results.load_stored(payload or b"", self._serializer, self._limits)
        return results.read_result("", fields)
