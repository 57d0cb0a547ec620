"""Telling the core's Prefetch what the pool and the broker are doing, and applying its choice."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from celery_wire.brokers.nonblocking import Consumer, PrefetchLimit
from celery_wire.concurrency import Background
from celery_wire.errors import CeleryWireError
from celery_wire.worker.core.batches import Marking
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.prefetch import (
    BYTE_BUDGET,
    LONG_WAIT,
    Level,
    Prefetch,
    is_worth_marking_ahead,
)
from celery_wire.worker.core.state import Claim
from celery_wire.worker.io.connection import ConsumerConnection
from celery_wire.worker.pool.pool_set import PoolSet


class Prefetching:
    """Sets the consumer's limit, and has claims restored that would start sooner elsewhere."""

    def __init__(
        self,
        fixed_multiplier: int | None,
        core: Core,
        pools: PoolSet,
        consumer: Consumer,
        connection: ConsumerConnection,
        restore_unstarted: Callable[[int], None],
    ) -> None:
        self._prefetch = Prefetch(fixed_multiplier)
        self._core = core
        self._pools = pools
        self._consumer = consumer
        self._connection = connection
        self._restore_unstarted = restore_unstarted
        self._round_trip = 0.0
        # How long each task took when it last ran, by name, and that of the latest to start.
        self._run_seconds: dict[str, float] = {}
        self._expected_seconds = math.inf
        self._looking = Background()
        self._look_at = 0.0
        self._settlements_at_look = 0

    @property
    def sends_batches(self) -> bool:
        return self._prefetch.level is Level.BATCH and self._pools.main.takes_batches

    @property
    def marking(self) -> Marking:
        if self._consumer.process_marker:
            return Marking.BY_PROCESS
        if self._consumer.mark_needs_round_trip or not self._consumer.can_mark_ahead:
            return Marking.NEVER
        return Marking.BEFOREHAND

    @property
    def mark_ahead(self) -> int:
        """How many at-most-once tasks may be marked before a process is free: one for each.

        A crash fails a marked task, so none is marked to wait behind a task that may be slow.
        """
        if self.sends_batches and self.marking is not Marking.NEVER:
            return 0
        is_useful = is_worth_marking_ahead(self._expected_seconds, self._round_trip)
        return (
            len(self._pools.main.processes)
            if is_useful and self._consumer.mark_needs_round_trip
            else 0
        )

    def fix(self, count: int) -> None:
        self._prefetch.fix(count)

    def started(self, claim: Claim) -> None:
        self._expected_seconds = self._run_seconds.get(claim.task.name, math.inf)

    def record(self, claim: Claim) -> None:
        """The claim has run, or has been parked or discarded."""
        seconds = claim.outcome.runtime if claim.outcome else 0.0
        if claim.started_at and not seconds:
            seconds = time.time() - claim.started_at
        if claim.started_at:
            self._run_seconds[claim.task.name] = seconds
        if claim.at_most_once and self._consumer.mark_needs_round_trip:
            seconds = max(seconds, self._round_trip)
        self._prefetch.record(seconds, claim.delivery.size, claim.delivery.redelivered)

    def review(self, slots: int) -> None:
        """`slots` is the most tasks that the chosen pool runs at once."""
        connection, queue, now = self._connection, self._core.queue, time.monotonic()
        if connection.is_up and (round_trip := self._consumer.round_trip) < math.inf:
            self._round_trip = round_trip
        self._prefetch.review(slots, self._round_trip, now)
        if now >= self._look_at and self._core.longest_wait(time.time()) > LONG_WAIT:
            self._look_at = now + LONG_WAIT
            # RabbitMQ counts prefetch for each queue.
            asked_for = connection.limit.messages * len(connection.queues)
            if connection.is_up and self._prefetch.can_shrink(len(queue), asked_for):
                self._looking.start(self._shrink(slots))
        self._set_limit(slots)

    def _set_limit(self, slots: int) -> None:
        coroutines, is_shared = self._pools.coroutines.busy, self._pools.main.kind.shared
        messages = self._prefetch.messages(slots, is_shared, coroutines)
        # However large the messages, every free place in the pool gets one.
        minimum = slots + coroutines + bool(self._pools.coroutines.size)
        steady = self._prefetch.steady(slots + self._pools.coroutines.size)
        self._connection.set_limit(PrefetchLimit(messages, BYTE_BUDGET, minimum, steady))

    async def _shrink(self, slots: int) -> None:
        with suppress(CeleryWireError):
            has_peers = await self._consumer.has_peers()
            before, self._settlements_at_look = self._settlements_at_look, self._core.settlements
            # While a lone worker settles tasks, new claims would overtake those that it restored.
            if not has_peers and before != self._core.settlements:
                return
            if self._prefetch.shrink(len(self._core.queue), slots, has_peers):
                self._set_limit(slots)
                # On RabbitMQ, one that is marked would go to the back of its queue.
                self._restore_unstarted(0 if has_peers else slots)
