"""What the worker keeps on the broker so that it outlives the worker, and what it looks up."""

import logging
import time
from collections import deque
from contextlib import suppress
from functools import partial

from celery_wire.client.app import App
from celery_wire.errors import (
    BackendUnavailable,
    BrokerBlocked,
    BrokerUnavailable,
    CeleryWireError,
    SendRefused,
)
from celery_wire.protocol.results import Result
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.worker.core.actions import Action, Check, CountAttempt, ForgetAttempts, Remember
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim
from celery_wire.worker.io.settlement import Outbox

logger = logging.getLogger(__name__)

# Nothing is forgotten in a worker's first hour: tasks that fell due while no worker ran come first.
_FORGET_INTERVAL = 3600


class Memory:
    def __init__(self, app: App, core: Core, outbox: Outbox) -> None:
        self._backend = app.backend if app.backend and app.backend.shared else None
        self._ledger = app.broker.revocations
        self._core = core
        self._outbox = outbox
        self._checks: deque[Claim] = deque()
        self._forget_at = time.monotonic() + _FORGET_INTERVAL

    def load_revocations(self) -> None:
        try:
            for revocation, until in self._ledger.read():
                self._core.revocations.add(revocation, until)
        except SendRefused as error:
            logger.error("Earlier revokes cannot be read: %s", error)

    def perform(self, action: Check | CountAttempt | ForgetAttempts | Remember) -> None:
        match action:
            case Check(job):
                self._checks.append(job)
            case CountAttempt(job):
                self._write(partial(self._count, job))
            case ForgetAttempts(job):
                self._write(partial(self._ledger.forget_attempts, job.fingerprint))
            case Remember(revocation):
                self._write(partial(self._record, revocation))

    def work(self) -> list[Action]:
        """Finish the checks that can be finished, and return what the core makes of them."""
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_INTERVAL
            self._core.revocations.forget_expired(time.time())
            self._write(partial(self._ledger.forget, time.time()))
        actions: list[Action] = []
        storing, publishing = self._outbox.storing, self._outbox.publishing
        while self._checks and not (storing.pause or publishing.pause):
            job = self._checks[0]
            try:
                stored, attempts = self._stored(job), self._attempts(job)
            except BackendUnavailable as error:
                storing.failed(error)
            except BrokerUnavailable as error:
                publishing.failed(error)
            else:
                actions += self._core.checked(self._checks.popleft(), stored, attempts, time.time())
        return actions

    def _write(self, chore: partial[None]) -> None:
        self._outbox.add_chore(self._outbox.publishing, chore)

    def _count(self, job: Claim) -> None:
        # Waiting to count would slow the worker just when the broker needs it to take messages.
        with suppress(BrokerBlocked):
            self._ledger.count_attempt(job.fingerprint)

    def _record(self, revocation: Revocation) -> None:
        # The broker may know of a parked task that calls for a longer memory.
        until = self._ledger.record(revocation, time.time(), self._core.latest_due)
        self._core.revocations.add(revocation, until)

    def _stored(self, job: Claim) -> Result:
        try:
            return self._backend.read(job.task.id) if self._backend else Result(job.task.id)
        except BackendUnavailable:
            raise
        except CeleryWireError:
            return Result(job.task.id)  # Whatever is there, it is no SUCCESS that can be read.

    def _attempts(self, job: Claim) -> int:
        try:
            return self._ledger.attempts(job.fingerprint)
        except SendRefused:
            return 0
