"""What a redelivered message needs: a look at its past (SAFE-007), and a count of its starts."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from celery_wire.brokers.nonblocking import AttemptStore
from celery_wire.concurrency import Background
from celery_wire.errors import CeleryWireError
from celery_wire.protocol.safety.attempts import AttemptsRecord, fingerprint
from celery_wire.worker.core.state import Claim, State
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.io.retry import Refused, Retry

# Seconds for which changes that no start waits for are gathered into one write.
_WRITE_DELAY = 0.1
_RETRY_DELAY = 0.5
_LONGEST_PREPARATION = 3
# A script on Redis is given no more changes than this, and an outage keeps no more.
_MOST_CHANGES = 2000


class Redelivery:
    """Checks many claims in one round trip, and keeps their counts without waiting for any."""

    def __init__(
        self,
        attempts: AttemptStore,
        outcomes: OutcomeStore,
        retry: Retry,
        on_checked: Callable[[Claim, bool, int], None],
    ) -> None:
        self._attempts = attempts
        self._outcomes = outcomes
        self._retry = retry
        self._on_checked = on_checked
        self._background = Background()
        self._to_check: list[Claim] = []
        self._fingerprints: dict[Claim, str] = {}
        # The claims whose start this worker has counted, and the changes that are not written yet.
        self._counted: dict[Claim, str] = {}
        self._started: dict[str, None] = {}
        self._ended: dict[str, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def prepare(self) -> None:
        """Get ready to count the first start, but hold up no task for long."""

        async def sync() -> None:
            with suppress(CeleryWireError):
                await self._attempts.sync()

        await asyncio.wait([self._background.start(sync())], timeout=_LONGEST_PREPARATION)

    def check(self, claim: Claim) -> None:
        self._to_check.append(claim)

    def flush(self, before_number: float) -> None:
        """Check all that wait for it, if the number of the first is below `before_number`."""
        if self._to_check and self._to_check[0].number < before_number:
            claims, self._to_check = self._to_check, []
            self._background.start(self._check(claims))

    def count_attempt(self, claim: Claim) -> None:
        """Count a start, in case it kills the worker (SAFE-006). Call `write` before it begins."""
        if claim.counts_attempts and claim not in self._counted:
            self._counted[claim] = name = self._fingerprints.get(claim) or _fingerprint(claim)
            self._started[name] = None

    def write_for_batch(self, waiting: Iterable[Claim]) -> None:
        """A write costs the broker as much as ten tasks, so it covers the next batches too.

        Only a task that has no count yet is counted ahead, so that none fails for it.
        """
        if self._started:
            for claim in waiting:
                if claim.state is State.RESERVED and not (
                    claim.worker_deaths or claim.run_isolated
                ):
                    self.count_attempt(claim)
            self.write()

    def forget_attempts(self, claim: Claim, is_over: bool) -> None:
        """The claim is settled. Unless it `is_over`, a count that we have not added to stays."""
        self._fingerprints.pop(claim, None)
        name = self._counted.pop(claim, None)
        if name in self._started:
            del self._started[name]
            if not claim.worker_deaths:  # The broker has never heard of it.
                return
        if name or (is_over and claim.worker_deaths):
            self._ended[name or _fingerprint(claim)] = None
            self._write_later(_WRITE_DELAY)

    def forget_all_attempts(self) -> None:
        for claim in list(self._counted):
            self.forget_attempts(claim, is_over=False)
        self.write()

    async def forget_attempts_now(self, claims: Sequence[Claim]) -> None:
        """For claims that another worker may get at once, and must not take for crashed."""
        if counted := [claim for claim in claims if claim in self._counted]:
            for claim in counted:
                self.forget_attempts(claim, is_over=False)
            self.write()
            await self._attempts.sync()

    def write(self) -> None:
        if not (self._started or self._ended):
            return
        record = AttemptsRecord(list(self._started), list(self._ended))
        if self._attempts.write(record):
            self._started, self._ended = {}, {}
        else:
            self._ended = dict.fromkeys(record.ended[-_MOST_CHANGES:])
            self._write_later(_RETRY_DELAY)

    def close(self) -> None:
        self.write()
        self._background.cancel()

    def _write_later(self, seconds: float) -> None:
        def write() -> None:
            self._timer = None
            self.write()

        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, write)

    async def _check(self, claims: list[Claim]) -> None:
        successes, counts = await asyncio.gather(self._successes(claims), self._counts(claims))
        for claim, has_succeeded in zip(claims, successes, strict=True):
            self._on_checked(claim, has_succeeded, counts.get(claim, 0))

    async def _successes(self, claims: list[Claim]) -> list[bool]:
        ids = [claim.task.id for claim in claims]
        try:
            return await self._retry(partial(self._outcomes.have_succeeded, ids))
        except Refused:
            return [False] * len(claims)

    async def _counts(self, claims: list[Claim]) -> dict[Claim, int]:
        # A task that is at most once never has a second attempt.
        if not (counted := [claim for claim in claims if not claim.at_most_once]):
            return {}
        names = list(map(_fingerprint, counted))
        self._fingerprints.update(
            (c, n) for c, n in zip(counted, names, strict=True) if c.state is State.CHECKING
        )
        if not self._ended.keys().isdisjoint(names):
            self.write()
        try:
            counts = await self._retry(partial(self._attempts.read, names), refusals=1)
        except Refused:
            return {}
        # A claim that is checked a second time may have been counted in advance.
        return {c: max(n - (c in self._counted), 0) for c, n in zip(counted, counts, strict=True)}


def _fingerprint(claim: Claim) -> str:
    assert claim.key
    return fingerprint(claim.key)
