"""The worker's core. Each public method takes one input, and returns the actions that follow.

It works out which event an input is for a claim. `transitions` then gives the next state and the
actions. Every delivery that comes in leaves through exactly one settlement (LIFE-001).
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any

from msgspec import structs

from celery_wire.errors import (
    NotRegistered,
    Reject,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.headers import SEEN_HEADER
from celery_wire.protocol.intake import Intake, quick_intake
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.safety.attempts import message_key
from celery_wire.protocol.safety.revocation import REVOKE_LIFETIME, Revocation
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Action, Disposition, Settle
from celery_wire.worker.core.admission import next_admission_at, reason_not_to_run
from celery_wire.worker.core.attempts import AttemptPolicy, likely_causes
from celery_wire.worker.core.batches import Marking, next_batch
from celery_wire.worker.core.index import ClaimIndex
from celery_wire.worker.core.rate_limit import RateLimiter
from celery_wire.worker.core.revocations import Revocations
from celery_wire.worker.core.scheduled import Scheduled
from celery_wire.worker.core.state import Claim, ParkUntil, State
from celery_wire.worker.core.transitions import TRANSITIONS, Event

_UNSTARTED = (
    State.DECODING,
    State.CHECKING,
    State.RESERVED,
    State.THROTTLED,
    State.MARKING,
    State.MARKED,
)
_STARTED = (State.RUNNING, State.TERMINATING)
# Seconds after which a check is repeated, and a mark removed, if the task has not started.
_PREPARATION_LIFETIME = 2.0
_RECEIVED, _BEGAN = reports.Received(), reports.Started()
_SETTLED = {disposition: reports.Settled(disposition) for disposition in Disposition}


class Core:
    """Holds every claim, and decides what becomes of each."""

    def __init__(self, policies: Mapping[str, Policy], limits: Limits, max_attempts: int) -> None:
        self.policies = dict(policies)
        self.revocations = Revocations()
        self.scheduled = Scheduled(limits)
        # How often each task has started, by name.
        self.starts: Counter[str] = Counter()
        self.settlements = 0
        self.stopping = False
        self.paused: Set[str] = frozenset()
        self._limits = limits
        self._attempts = AttemptPolicy(max_attempts)
        self._rate_limiter = RateLimiter()
        self._index = ClaimIndex()
        self._numbers = itertools.count()
        self._throttled_until: dict[Claim, float] = {}
        self._isolated: Claim | None = None
        self._names_ended: set[str] = set()
        # Claims that have succeeded before, and whose next steps are being sent again.
        self._continuing: set[Claim] = set()
        self._actions: list[Action] = []

    # Queries

    @property
    def running(self) -> list[Claim]:
        return self._index.in_states(*_STARTED)

    @property
    def unstarted(self) -> list[Claim]:
        return self._index.in_states(State.BATCHED, *_UNSTARTED)

    @property
    def unfinished(self) -> int:
        """How many claims are running, or have yet to start."""
        return self._index.count(State.BATCHED, *_UNSTARTED, *_STARTED)

    @property
    def settling(self) -> int:
        return self._index.count(State.SETTLING)

    @property
    def holds_only_outcome(self) -> bool:
        """Whether an at-most-once task has ended and is not settled. It cannot run again."""
        return any(c.at_most_once and c.outcome for c in self._index.by_state[State.SETTLING])

    @property
    def unsettled_outcome(self) -> Claim | None:
        """The task that has waited longest for its outcome to be stored."""
        return next((c for c in self._index.by_state[State.SETTLING] if c.outcome), None)

    @property
    def has_batches(self) -> bool:
        return bool(self._index.by_state[State.BATCHED])

    @property
    def awaits_marks(self) -> bool:
        return bool(self._index.by_state[State.MARKING])

    @property
    def queue(self) -> Sequence[Claim]:
        """The claims that wait for the `-P` pool, in the order in which they will start."""
        return self._index.queues[False]

    def longest_wait(self, now: float) -> float:
        """For how many seconds the next claim has lacked nothing but a process."""
        if not self.queue or self.queue[0].state in (State.CHECKING, State.DECODING):
            return 0.0
        return now - max(self.queue[0].received_at, self.queue[0].prepared_at)

    def dispatch_at(self) -> float:
        """When `dispatch` has something to do even if no other input comes."""
        return min(self._throttled_until.values(), default=math.inf)

    # Inputs from the broker

    def received(self, delivery: Delivery, now: float, needs_child: bool = False) -> list[Action]:
        claim = Claim(delivery, next(self._numbers), now)
        if self.stopping or (self.paused and self._is_paused(claim)):
            self._apply(claim, Event.UNWANTED)
        elif not needs_child and (intake := quick_intake(delivery, self._limits)):
            self._admit(claim, intake, now)
        else:
            self._apply(claim, Event.NEEDS_CHILD)
        return self._take_actions()

    def decoded(self, claim: Claim, intake: Intake, now: float) -> list[Action]:
        if claim.state is State.DECODING:
            claim.prepared_at = now
            self._apply(claim, Event.DECODED)
            self._admit(claim, intake, now)
        return self._take_actions()

    def checked(self, claim: Claim, has_succeeded: bool, counted: int, now: float) -> list[Action]:
        """`counted` is the broker's count of attempts for the message."""
        if claim.state is not State.CHECKING:
            return []
        claim.prepared_at, claim.worker_deaths = now, counted
        if has_succeeded and counted >= self._attempts.max_attempts:
            claim.error = WorkerLostError("it succeeded, but each worker died sending what follows")
            self._apply(claim, Event.CANNOT_CONTINUE)
        elif has_succeeded:
            # A crash beside an isolated task is that task's doing.
            claim.counts_attempts &= not self._isolated
            if claim.counts_attempts:
                self._continuing.add(claim)
            self._apply(claim, Event.SUCCEEDED_BEFORE)
        elif claim.delivery.cut_off:
            self._fail(claim, Event.CUT_OFF, WorkerLostError("its worker was lost while it ran"))
        elif self._attempts.is_exhausted_by_workers(claim):
            cause = f"the whole worker died during {counted} attempts"
            self._fail(claim, Event.OUT_OF_ATTEMPTS, WorkerLostError(cause))
        else:
            claim.run_isolated |= self._attempts.isolates_redelivery(claim)
            self._apply(claim, Event.UNFINISHED)
        return self._take_actions()

    def marked(self, claim: Claim, is_ours: bool, now: float) -> list[Action]:
        """A claim that the broker no longer counts as ours may run elsewhere, so must not here."""
        if claim.state is State.MARKING:
            claim.prepared_at, claim.was_marked = now, True
            self._apply(claim, Event.MARKED if is_ours else Event.UNWANTED)
        return self._take_actions()

    def refused(self, claim: Claim, error: Exception) -> list[Action]:
        """What the claim's settlement has to store or send is refused for good."""
        self._fail(claim, Event.REFUSED, error)
        return self._take_actions()

    def settled(self, claim: Claim, disposition: Disposition) -> list[Action]:
        self._apply(claim, Event.SETTLED)
        self._continuing.discard(claim)
        self.settlements += 1
        return [(_SETTLED[disposition], claim)]

    # Inputs from the pool

    def dispatch(
        self, free: int, now: float, free_async: int = 0, mark_ahead: int = 0
    ) -> list[Action]:
        """Start what the free places allow, and mark the next `mark_ahead` tasks in advance."""
        for claim in [claim for claim, until in self._throttled_until.items() if until <= now]:
            self._apply(claim, Event.RATE_ALLOWS)
        self._dispatch(self._index.queues[False], free, mark_ahead, now)
        self._dispatch(self._index.queues[True], free_async, 0, now)
        for claim in list(self._index.by_state[State.MARKED]):
            if now - claim.prepared_at > _PREPARATION_LIFETIME:
                self._apply(claim, Event.DELAYED)
        return self._take_actions()

    def batch(
        self, most: int, now: float, marking: Marking = Marking.NEVER
    ) -> tuple[list[Claim], list[Action]]:
        """The next claims that need no preparation, for one process, and what to do before.

        Each must come back through `began` or `withdrawn`.
        """
        if self._isolated or not self.queue or self._must_wait_for_isolation(self.queue[0]):
            return [], []
        claims = next_batch(self.queue[:most], marking, lambda claim: self._may_start(claim, now))
        for claim in claims:
            self._set_terms(claim)
            self._apply(claim, Event.BATCHED)
        return claims, self._take_actions()

    def began(self, claim: Claim, now: float) -> list[Action]:
        self._start(claim, Event.BEGAN, now)
        if claim.signal:  # The revoke came just after the process had taken the task.
            self._apply(claim, Event.TERMINATE)
        return self._take_actions()

    def withdrawn(self, claims: Sequence[Claim]) -> list[Action]:
        """These were in one batch. Its process may have marked the one that was to start next."""
        following = min(claims, key=lambda claim: claim.number, default=None)
        for claim in claims:
            is_marked = claim is following and claim.at_most_once
            claim.was_marked |= is_marked
            self._reserve_again(claim, Event.WITHDRAWN_MARKED if is_marked else Event.WITHDRAWN)
        return self._take_actions()

    def finished(self, claim: Claim, outcome: Outcome) -> list[Action]:
        claim.outcome, kind = outcome, outcome.kind
        self._names_ended.add(claim.task.name)
        if kind == "succeeded":
            self._apply(claim, Event.FINISHED, reports.Succeeded(outcome.summary, outcome.runtime))
        elif claim.state is State.TERMINATING:
            self._discard(claim, Event.TERMINATED)
        elif kind == "died":
            return self.process_died([claim], outcome.summary, is_shared=False)
        elif outcome.error:
            self._fail(claim, Event.MALFORMED, outcome.error)
        elif kind == "requeued" and claim.at_most_once:
            self._fail(claim, Event.CUT_OFF, Reject("it may not start twice, so is not requeued"))
        elif kind == "requeued":
            self._apply(claim, Event.REQUEUED, reports.Rejected(requeue=True))
        elif kind == "rejected":
            failed = reports.Failed(outcome.summary, outcome.traceback)
            self._apply(claim, Event.REJECTED, failed, reports.Rejected(requeue=False))
        elif kind == "ignored":
            self._apply(claim, Event.FINISHED)
        else:
            report = reports.Retried if kind == "retried" else reports.Failed
            self._apply(claim, Event.FINISHED, report(outcome.summary, outcome.traceback))
        return self._take_actions()

    def timed_out(self, claim: Claim) -> list[Action]:
        if claim.state is State.TERMINATING:
            self._discard(claim, Event.TERMINATED)
        elif self.policies[claim.task.name].repeats_after_timeout:
            return self.process_died([claim], "passed its time limit", is_shared=False)
        else:
            self._fail(claim, Event.TIMED_OUT, TimeLimitExceeded(claim.time_limit))
        return self._take_actions()

    def process_died(self, claims: Sequence[Claim], cause: str, is_shared: bool) -> list[Action]:
        """A process died while it ran these. A shared one can run several tasks at once."""
        causes = likely_causes(claims)
        for claim in claims:
            claim.process_deaths += claim in causes or claim.at_most_once
            error = WorkerLostError(
                f"the task's process {cause}, on attempt {claim.process_deaths}"
            )
            if claim.state is State.TERMINATING:
                self._discard(claim, Event.TERMINATED)
            elif claim.at_most_once:
                self._fail(claim, Event.CUT_OFF, error)
            elif self._attempts.is_exhausted_by_processes(claim):
                self._fail(claim, Event.OUT_OF_ATTEMPTS, error)
            else:
                claim.run_isolated |= is_shared and self._attempts.is_last_attempt(claim)
                self._actions.append((reports.Interrupted(cause), claim))
                self._reserve_again(claim, Event.PROCESS_DIED)
        return self._take_actions()

    def pool_killed(self) -> list[Action]:
        """A cold shutdown has ended every task. No attempt is counted."""
        self.stopping = True
        for claim in self._index.in_states(State.BATCHED):
            if claim.at_most_once:  # It could not be withdrawn, so its process has reached it.
                self._apply(claim, Event.BEGAN)
            else:
                self._reserve_again(claim, Event.WITHDRAWN)
        for claim in self.running:
            if claim.state is State.TERMINATING:
                self._discard(claim, Event.TERMINATED)
            elif claim.at_most_once:
                error = WorkerLostError("the worker was shut down before the task ended")
                self._fail(claim, Event.CUT_OFF, error)
            else:
                self._apply(claim, Event.KILLED)
        return self.restore_unstarted()

    # Inputs from control commands and signals

    def revoke(self, revocation: Revocation, now: float) -> list[Action]:
        self.revocations.add(revocation, now + REVOKE_LIFETIME)
        for claim in self._index.in_states(*_UNSTARTED):
            if claim.state is not State.DECODING and self.revocations.covers(claim.task):
                self._discard(claim, Event.REVOKED)
        return self._take_actions()

    def terminate(self, claim: Claim, signal: int) -> list[Action]:
        """The claim is running, or is in a batch and can no longer be withdrawn."""
        claim.signal = signal
        if claim.state is not State.BATCHED:
            self._apply(claim, Event.TERMINATE)
        return self._take_actions()

    def remember_revocation(self, revocation: Revocation, until: float) -> None:
        """Take in a revoke that is on record. It is applied to each claim before that starts."""
        self.revocations.add(revocation, until)

    def forget_revocations(self, now: float) -> None:
        self.revocations.forget_expired(now)

    def set_policy(self, name: str, policy: Policy) -> None:
        self.policies[name] = policy

    def restore_unstarted(self, queue: str | None = None, keep: int = 0) -> list[Action]:
        """All but the next `keep` that are to start."""
        kept = set(self.queue[:keep])
        for claim in self._index.in_states(*_UNSTARTED):
            if queue in (None, claim.delivery.queue) and claim not in kept:
                self._apply(claim, Event.UNWANTED)
        return self._take_actions()

    def pause(self, queues: Set[str]) -> list[Action]:
        """Start no task of these queues, until they are left out of a later call."""
        self.paused = queues
        for claim in filter(self._is_paused, self._index.in_states(*_UNSTARTED)):
            self._apply(claim, Event.UNWANTED)
        return self._take_actions()

    def stop(self) -> list[Action]:
        """Start nothing more, and restore at once what has not started (SAFE-004)."""
        self.stopping = True
        return self.restore_unstarted()

    # Working out the event

    def _is_paused(self, claim: Claim) -> bool:
        # A task that was cut off will not start, and its caller should not wait to hear so.
        return claim.delivery.queue in self.paused and not claim.delivery.cut_off

    def _admit(self, claim: Claim, intake: Intake, now: float) -> None:
        delivery, claim.task = claim.delivery, (task := intake.task)
        if intake.error:
            return self._fail(claim, Event.MALFORMED, intake.error)
        claim.key = key = message_key(delivery.queue, task)
        original = self._index.by_key.get(key)
        if not (original and original.takes_duplicates):
            self._index.by_key[key] = claim
        elif delivery.redelivered:
            original.duplicates += (delivery,)
            return self._apply(claim, Event.DUPLICATE)
        self.scheduled.arrived(task.id, now)
        event = self._reason_not_to_run(claim, now)
        is_new = not delivery.cut_off and delivery.message.headers.get(SEEN_HEADER) != task.retries
        if is_new and (event is None or event is Event.NOT_DUE):
            self._actions.append((_RECEIVED, claim))
        if event:
            return self._do_not_run(claim, event)
        policy = self.policies[task.name]
        claim.is_async, claim.at_most_once = policy.is_async, not policy.acks_late
        claim.counts_attempts = delivery.redelivered and policy.acks_late
        return self._apply(claim, Event.REDELIVERED if delivery.redelivered else Event.ADMITTED)

    def _reason_not_to_run(self, claim: Claim, now: float) -> Event | None:
        event = reason_not_to_run(claim.task, self.policies, self.revocations, now)
        # A task that was cut off did start, so its ETA and its expiry no longer matter.
        if event and claim.delivery.cut_off and event in (Event.EXPIRED, Event.NOT_DUE):
            return None
        # Only a clock that was set back makes a marked task early, and it cannot be parked.
        return None if event is Event.NOT_DUE and claim.state is State.MARKED else event

    def _do_not_run(self, claim: Claim, event: Event) -> None:
        if event is Event.UNKNOWN_TASK:
            self._fail(claim, event, NotRegistered(claim.task.name))
        elif event is Event.NOT_DUE:
            self._park(claim, event, ParkUntil(next_admission_at(claim.task)))
        else:
            self._discard(claim, event)

    def _dispatch(self, queue: list[Claim], free: int, mark_ahead: int, now: float) -> None:
        # A claim that waits for an answer keeps its place, and one free process for itself.
        position = 0
        while position < min(len(queue), max(free, mark_ahead)) and not self._isolated:
            claim = queue[position]
            if claim.state not in (State.RESERVED, State.MARKED):
                position += 1
            elif position >= free:
                if self._can_be_marked_ahead(claim, now):
                    self._apply(claim, Event.AT_MOST_ONCE)
                position += 1
            elif self._must_wait_for_isolation(claim):
                return
            elif self._prepare(claim, now):
                self._set_terms(claim)
                self._start(claim, Event.PROCESS_FREE, now)
                free -= 1

    def _must_wait_for_isolation(self, claim: Claim) -> bool:
        """An isolated task waits until nothing runs, and meanwhile neither pool starts another."""
        if claim.run_isolated:
            return bool(self._continuing or self._index.count(State.BATCHED, *_STARTED))
        return any(queue and queue[0].run_isolated for queue in self._index.queues)

    def _prepare(self, claim: Claim, now: float) -> bool:
        """Take the next step that must precede a start. True if none is left."""
        if event := self._reason_not_to_run(claim, now):
            self._do_not_run(claim, event)
        elif claim.state is State.MARKED:
            return True
        elif self._needs_check(claim, now):
            self._apply(claim, Event.REDELIVERED)
        elif self._passes_rate_limit(claim, now):
            if not claim.at_most_once:
                return True
            self._apply(claim, Event.AT_MOST_ONCE)
        return False

    def _needs_check(self, claim: Claim, now: float) -> bool:
        """The first delivery may have been running elsewhere, and have succeeded since."""
        is_stale = now - claim.prepared_at > _PREPARATION_LIFETIME
        return claim.delivery.redelivered and is_stale and claim.started_at is None

    def _passes_rate_limit(self, claim: Claim, now: float) -> bool:
        interval = self.policies[claim.task.name].interval
        wait = None if claim.passed_rate_limit else self._rate_limiter.wait(claim, interval, now)
        if isinstance(wait, ParkUntil):
            self._park(claim, Event.RATE_LIMITED, wait)
        elif wait is not None:
            self._apply(claim, Event.RATE_LIMITED_BRIEFLY)
            self._throttled_until[claim] = wait
        claim.passed_rate_limit = wait is None
        return wait is None

    def _needs_no_preparation(self, claim: Claim, now: float) -> bool:
        return claim.state is State.RESERVED and not (
            self.policies[claim.task.name].interval
            or self._needs_check(claim, now)
            or self._reason_not_to_run(claim, now)
        )

    def _can_be_marked_ahead(self, claim: Claim, now: float) -> bool:
        is_recent = now - claim.received_at <= _PREPARATION_LIFETIME or not claim.prepared_at
        return claim.at_most_once and is_recent and self._needs_no_preparation(claim, now)

    def _may_start(self, claim: Claim, now: float) -> bool:
        if claim.state is State.MARKED:
            return not self._reason_not_to_run(claim, now)
        return self._needs_no_preparation(claim, now)

    # Applying it

    def _set_terms(self, claim: Claim) -> None:
        """What applies to the start that is about to be made."""
        task, policy = claim.task, self.policies[claim.task.name]
        if task.name not in self._names_ended and not claim.at_most_once:
            claim.counts_attempts = True
        if policy.has_time_limit:
            claim.time_limit = task.time_limit or policy.time_limit
        if policy.has_soft_time_limit:
            claim.soft_time_limit = task.soft_time_limit or policy.soft_time_limit

    def _start(self, claim: Claim, event: Event, now: float) -> None:
        claim.started_at = now
        self.starts[claim.task.shadow or claim.task.name] += 1
        self._apply(claim, event, _BEGAN)
        if claim.run_isolated:
            self._isolated = claim

    def _reserve_again(self, claim: Claim, event: Event) -> None:
        self._apply(claim, event)
        if self.stopping or self._is_paused(claim):
            self._apply(claim, Event.UNWANTED)

    def _park(self, claim: Claim, event: Event, parking: ParkUntil) -> None:
        added: dict[str, Any] = {SEEN_HEADER: claim.task.retries, **parking.headers}
        if claim.delivery.redelivered:
            added["redelivered"] = True
        known = claim.delivery.message.headers
        changed = {name: value for name, value in added.items() if known.get(name) != value}
        claim.parking = structs.replace(parking, headers=changed)
        due = claim.start_at if event is Event.RATE_LIMITED else None
        self.scheduled.add(claim.delivery, claim.task, due or parking.until)
        self._apply(claim, event)

    def _discard(self, claim: Claim, event: Event) -> None:
        claim.error = TaskRevokedError(event.name.lower())
        terminated = event is Event.TERMINATED
        signal = claim.signal if terminated else None
        self._apply(claim, event, reports.Revoked(terminated, signal, event is Event.EXPIRED))

    def _fail(self, claim: Claim, event: Event, error: Exception) -> None:
        claim.error = error
        self._apply(claim, event, *([reports.Failed(brief(error))] if claim.task.id else []))

    def _apply(self, claim: Claim, event: Event, *reported: reports.Report) -> None:
        """The only place where a claim's state changes."""
        transition = TRANSITIONS[claim.state, event]
        if claim is self._isolated and transition.next not in _STARTED:
            self._isolated = None
        if self._throttled_until:
            self._throttled_until.pop(claim, None)
        self._index.move(claim, transition.next)
        for report in reported:
            self._actions.append((report, claim))
        for action in transition.actions:
            if type(action) is Settle:
                claim.takes_duplicates = action.disposition is Disposition.ACK
            self._actions.append((action, claim))

    def _take_actions(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions
