"""The worker's main loop: give each input to the core, and perform the actions that it returns.

Inputs come as callbacks of the event loop, from the broker, the pool and the settlements. After
any of them there is one `_turn`, which starts tasks and sends what is pending. Nothing waits.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from celery_wire.brokers.nonblocking import AsyncBroker
from celery_wire.concurrency import Background
from celery_wire.errors import CeleryWireError, DecodeError
from celery_wire.protocol.intake import Intake
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.settings import Settings
from celery_wire.worker.core.actions import Action, Disposition, Settle, Step
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.core.batches import Marking
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.reports import Report, SoftLimitPassed
from celery_wire.worker.core.state import Claim
from celery_wire.worker.extensions import Extensions
from celery_wire.worker.io.connection import ConnectionListener, ConsumerConnection
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.io.prefetching import Prefetching
from celery_wire.worker.io.redelivery import Redelivery
from celery_wire.worker.io.retry import Retry
from celery_wire.worker.io.settlement import Settlement
from celery_wire.worker.pool.pool_process import PoolListener
from celery_wire.worker.pool.pool_set import PoolSet

Observer = Callable[[Report, Claim], None]

_LARGEST_BATCH = 128
# While many tasks wait, acknowledgements and results are gathered for this many seconds.
_FLUSH_INTERVAL = 0.008
# No task starts while this many wait for their outcomes to be stored. The prefetch is no limit to
# that on RabbitMQ, where an at-most-once task is acknowledged as it starts.
_MOST_SETTLING = 4096


class Loop:
    """Joins the core to the consumer, the pools and the settlements. It is the pools' listener."""

    def __init__(
        self,
        core: Core,
        settings: Settings,
        hostname: str,
        broker: AsyncBroker,
        outcomes: OutcomeStore,
        retry: Retry,
        extensions: Extensions,
        make_pools: Callable[[PoolListener], PoolSet],
        connection_listener: ConnectionListener,
        autoscaler: Autoscaler | None,
    ) -> None:
        self.core = core
        self.observers: list[Observer] = []
        self.pools = make_pools(self)
        self.consumer = broker.consumer(hostname, self._on_delivery)
        self.pools.main.marker = self.consumer.process_marker
        self.connection = ConsumerConnection(
            self.consumer, settings.broker_startup_timeout, connection_listener
        )
        self._extensions = extensions
        self._autoscaler = autoscaler
        self._redelivery = Redelivery(broker.attempts, outcomes, retry, self._on_checked)
        self._settlement = Settlement(
            self.consumer,
            outcomes,
            self._redelivery,
            retry,
            hostname,
            self._on_settled,
            lambda claim, error: self.perform(core.refused(claim, error)),
        )
        self.prefetching = self._prefetching = Prefetching(
            settings.worker_prefetch_multiplier,
            core,
            self.pools,
            self.consumer,
            self.connection,
            self.restore_unstarted,
        )
        self._steps: dict[Step, Callable[[Claim], None]] = {
            Step.DECODE: self._decode_in_child,
            Step.CHECK: self._redelivery.check,
            Step.MARK: lambda c: self.consumer.mark(c.delivery, partial(self._on_marked, c)),
            Step.UNMARK: lambda claim: self.consumer.unmark(claim.delivery),
            Step.COUNT_ATTEMPT: self._redelivery.count_attempt,
            Step.START: self._start,
            Step.SIGNAL: lambda claim: self.pools.pool_of(claim).signal(claim, claim.signal or 0),
        }
        self._event_loop = asyncio.get_running_loop()
        self._decoding = Background()
        self._is_turn_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._flush_at = 0.0

    def perform(self, actions: Iterable[Action]) -> None:
        for action, claim in actions:
            if type(action) is Settle:
                if action.disposition is not Disposition.RESTORE:
                    self._prefetching.record(claim)
                self._settlement.add(claim, action)
            elif type(action) is Step:
                self._steps[action](claim)
            elif isinstance(action, Report):
                for observer in self.observers:
                    observer(action, claim)
        if not self._is_turn_due:
            self._is_turn_due = True
            self._event_loop.call_soon(self._turn)

    def restore_unstarted(self, keep: int = 0) -> None:
        self.pools.main.withdraw()
        self.perform(self.core.restore_unstarted(keep=keep))

    async def prepare_to_count_attempts(self) -> None:
        await self._redelivery.prepare()

    def connection_lost(self) -> None:
        """The broker may give every claim to another worker, though none has been in a crash."""
        self.restore_unstarted()
        self._redelivery.forget_all_attempts()

    def close(self) -> None:
        self._decoding.cancel()
        self._settlement.cancel()
        self._redelivery.close()

    # Inputs from the pools

    def began(self, claim: Claim) -> None:
        self.perform(self.core.began(claim, time.time()))

    def withdrawn(self, claims: Sequence[Claim]) -> None:
        self.perform(self.core.withdrawn(claims))

    def finished(self, claim: Claim, outcome: Outcome) -> None:
        if claim.run_isolated and outcome.kind != "died":
            # The next task may kill the worker before this one is settled (SAFE-006).
            self._redelivery.forget_attempts(claim, is_over=False)
        self.perform(self.core.finished(claim, outcome))

    def soft_limit_passed(self, claim: Claim) -> None:
        self.perform([(SoftLimitPassed(), claim)])

    def timed_out(self, claim: Claim) -> None:
        self.perform(self.core.timed_out(claim))

    def process_died(self, claims: Sequence[Claim], cause: str, is_shared: bool) -> None:
        self.perform(self.core.process_died(claims, cause, is_shared))

    def pool_changed(self) -> None:
        self.pools.fill()
        self.perform(())

    # Inputs from the broker

    def _on_delivery(self, delivery: Delivery) -> None:
        watched, name = self._extensions.watched_tasks, delivery.message.headers.get("task")
        is_watched = bool(watched) and (name if isinstance(name, str) else None) in watched
        self.perform(self.core.received(delivery, time.time(), is_watched))

    def _on_checked(self, claim: Claim, has_succeeded: bool, counted: int) -> None:
        self.perform(self.core.checked(claim, has_succeeded, counted, time.time()))
        if has_succeeded:
            self._redelivery.write()

    def _on_marked(self, claim: Claim, is_ours: bool) -> None:
        self.perform(self.core.marked(claim, is_ours, time.time()))

    def _on_settled(self, claim: Claim, disposition: Disposition) -> None:
        if claim.counts_attempts or claim.delivery.redelivered:
            is_over = disposition in (Disposition.ACK, Disposition.QUARANTINE)
            self._redelivery.forget_attempts(claim, is_over)
        self.perform(self.core.settled(claim, disposition))

    # Actions

    def _decode_in_child(self, claim: Claim) -> None:
        async def decode() -> None:
            try:
                intake = await self._extensions.intake(claim.delivery)
            except CeleryWireError as error:
                # Celery's producer repeats the id there, so its caller can still be told.
                task = TaskMessage(id=claim.delivery.message.correlation_id or "", name="")
                intake = Intake(task, DecodeError(f"the body cannot be read: {error}"))
            self.perform(self.core.decoded(claim, intake, time.time()))

        self._decoding.start(decode())

    def _start(self, claim: Claim) -> None:
        # The task may kill the worker at once, so what the broker must know goes out first.
        if claim.at_most_once:
            self.consumer.flush()
        elif claim.counts_attempts:
            self._redelivery.write()
        self.pools.pool_of(claim).start(claim)
        self._prefetching.started(claim)

    def _turn(self) -> None:
        core, pool, scaler = self.core, self.pools.main, self._autoscaler
        if not core.stopping:
            if scaler:
                pool.resize(scaler.size(pool.size, core.unfinished, time.monotonic()))
            if core.settling < _MOST_SETTLING:
                self._dispatch()
            self._prefetching.review(scaler.maximum if scaler else pool.size)
        is_batching = self._prefetching.sends_batches and core.has_batches
        # Checks are gathered too, until the first of them is within a batch of its start.
        gathers = is_batching and core.queue
        self._redelivery.flush(
            core.queue[0].number + pool.size * _LARGEST_BATCH if gathers else math.inf
        )
        wait = self._flush_at - time.monotonic()
        if wait <= 0 or not is_batching or core.awaits_marks:
            self._flush_at, wait = time.monotonic() + _FLUSH_INTERVAL, math.inf
            self._settlement.flush()
            self.consumer.flush()
        self._is_turn_due = False
        self._wake_after(min(wait, core.dispatch_at() - time.time()))

    def _dispatch(self) -> None:
        core, pool, now = self.core, self.pools.main, time.time()
        if self._prefetching.sends_batches and pool.free:
            self._dispatch_batches(now)
        # Starts come first, since what has just started decides whether to mark any task ahead.
        while actions := core.dispatch(pool.free, now, self.pools.coroutines.free):
            self.perform(actions)
        if ahead := self._prefetching.mark_ahead:
            self.perform(core.dispatch(pool.free, now, 0, ahead))

    def _dispatch_batches(self, now: float) -> None:
        core, pool, marking = self.core, self.pools.main, self._prefetching.marking
        marks_pairs = marking is Marking.BEFOREHAND and self.connection.at_most_once
        if marks_pairs and (marks := core.dispatch(0, now, 0, mark_ahead=2 * pool.free)):
            self.perform(marks)
            self.consumer.flush()
        while pool.free:
            share = min(len(core.queue) // pool.size + 1, _LARGEST_BATCH)
            claims, actions = core.batch(share, now, marking)
            if not claims:
                break
            self.perform(actions)
            self._redelivery.write_for_batch(core.queue)
            pool.start_batch(claims)

    def _wake_after(self, seconds: float) -> None:
        if seconds == math.inf:
            return
        when = self._event_loop.time() + seconds
        if self._timer is None or when < self._timer.when() - 0.001:
            if self._timer:
                self._timer.cancel()
            self._timer = self._event_loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.perform(())
