"""Settling claims. Each is acknowledged, restored, parked or quarantined here, as the core has
decided, and only once its outcome is stored (SAFE-001, LIFE-006).

Each settlement is a coroutine, so that their round trips overlap.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from celery_wire.brokers.nonblocking import Consumer, Parking
from celery_wire.concurrency import Background
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Record
from celery_wire.protocol.safety.kept import Label
from celery_wire.worker.core.actions import Disposition, Settle, Store
from celery_wire.worker.core.state import Claim
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.io.redelivery import Redelivery
from celery_wire.worker.io.retry import REFUSALS_ALLOWED, Refused, Retry

logger = logging.getLogger(__name__)


class Settlement:
    """Performs the core's Settle actions, and tells it when each is done or refused."""

    def __init__(
        self,
        consumer: Consumer,
        outcomes: OutcomeStore,
        redelivery: Redelivery,
        retry: Retry,
        hostname: str,
        on_settled: Callable[[Claim, Disposition], None],
        on_refused: Callable[[Claim, Exception], None],
    ) -> None:
        self._consumer = consumer
        self._outcomes = outcomes
        self._redelivery = redelivery
        self._retry = retry
        self._hostname = hostname
        self._on_settled = on_settled
        self._on_refused = on_refused
        self._background = Background()
        # Claims that have only results to store, if anything. They are settled together.
        self._to_settle_together: defaultdict[Settle, list[Claim]] = defaultdict(list)

    def add(self, claim: Claim, settle: Settle) -> None:
        records = _only_records(claim, settle)
        if records is None or settle.disposition is Disposition.QUARANTINE:
            self._background.start(self._settle_one(claim, settle))
        elif records or settle.disposition is not Disposition.ACK:
            self._to_settle_together[settle].append(claim)
        else:
            self._acknowledge(claim)

    def flush(self) -> None:
        while self._to_settle_together:
            self._background.start(self._settle_together(*self._to_settle_together.popitem()))

    def cancel(self) -> None:
        self._background.cancel()

    async def _settle_together(self, settle: Settle, claims: list[Claim]) -> None:
        records = [record for claim in claims for record in _only_records(claim, settle) or ()]
        try:
            if records:
                await self._retry(partial(self._outcomes.store_records, records), refusals=1)
            await self._dispose(claims, settle.disposition, refusals=1)
        except Refused:  # Try them one by one, to find the one that is refused.
            for claim in claims:
                self._background.start(self._settle_one(claim, settle))

    async def _settle_one(self, claim: Claim, settle: Settle) -> None:
        # A message is quarantined even if its result is refused.
        is_quarantine = settle.disposition is Disposition.QUARANTINE
        try:
            if settle.store and claim.task.id:
                await self._outcomes.store(claim, settle.store, skip_refused=is_quarantine)
            can_fail = settle.disposition is Disposition.PARK
            await self._dispose(
                [claim], settle.disposition, REFUSALS_ALLOWED if can_fail else math.inf
            )
        except Refused as refusal:
            self._on_refused(claim, refusal.error)

    async def _dispose(
        self, claims: list[Claim], disposition: Disposition, refusals: float
    ) -> None:
        if disposition is Disposition.ACK:
            for claim in claims:
                self._acknowledge(claim)
            return
        step = {
            Disposition.RESTORE: self._restore,
            Disposition.PARK: self._park,
            Disposition.QUARANTINE: self._quarantine,
        }[disposition]
        await self._retry(partial(step, claims), refusals)
        for claim in claims:
            for earlier in _deliveries(claim)[:-1]:
                self._consumer.ack(earlier)
            self._on_settled(claim, disposition)

    def _acknowledge(self, claim: Claim) -> None:
        self._consumer.ack(claim.delivery)
        for duplicate in claim.duplicates:
            self._consumer.ack(duplicate)
        self._on_settled(claim, Disposition.ACK)

    async def _restore(self, claims: Sequence[Claim]) -> None:
        await self._redelivery.forget_attempts_now(claims)
        await self._consumer.restore([_deliveries(claim)[-1] for claim in claims])

    async def _park(self, claims: Sequence[Claim]) -> None:
        await self._consumer.park(
            [
                Parking(_deliveries(claim)[-1], claim.parking.until, claim.parking.headers)
                for claim in claims
                if claim.parking
            ]
        )

    async def _quarantine(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            task = claim.task
            label = Label.new(claim.reason, time.time(), self._hostname, task.id, task.name)
            rejected = bool(claim.outcome and claim.outcome.kind == "rejected")
            await self._consumer.quarantine(_deliveries(claim)[-1], label, rejected)


def _only_records(claim: Claim, settle: Settle) -> Sequence[Record] | None:
    """The results to store, or None if the settlement has more than that to do first."""
    if settle.store is None:
        return ()
    if settle.store is not Store.OUTCOME or claim.outcome is None:
        return None
    effects = claim.outcome.effects
    return None if effects.sends or effects.parts or effects.sizes else effects.records


def _deliveries(claim: Claim) -> tuple[Delivery, ...]:
    """The last is the one that the broker still counts as ours."""
    return claim.delivery, *claim.duplicates
