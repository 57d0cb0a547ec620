"""The worker's decisions. Each method takes one input and returns actions: no I/O, no clock.

A job is reserved, perhaps prepared (checked, or acknowledged early), then running. Every
delivery that comes in leaves in exactly one `Settle`.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from celery_wire.errors import (
    CeleryWireError,
    DecodeError,
    NotRegistered,
    Reject,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol import results
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Result
from celery_wire.protocol.safety.revocation import REVOKE_LIFETIME, Revocation
from celery_wire.protocol.task_reader import read_task, salvage_task
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import BAD_SIGNATURE, Outcome, Outcomes
from celery_wire.worker.core.actions import (
    Ack,
    Action,
    Check,
    CountAttempt,
    Disposition,
    ForgetAttempts,
    MarkAtMostOnce,
    MarkRevoked,
    Park,
    Quarantine,
    Remember,
    Report,
    Restore,
    Settle,
    Start,
    Terminate,
)
from celery_wire.worker.core.admission import Facts, Verdict, judge, next_verdict_at
from celery_wire.worker.core.rate_limit import RateLimiter
from celery_wire.worker.core.revocations import Revocations
from celery_wire.worker.core.scheduled import Scheduled
from celery_wire.worker.core.state import Claim

# Marks a parked message whose arrival has been reported. Its value is the attempt's `retries`.
_SEEN_HEADER = "celery-wire-seen"
# Bytes of a body. Sending a line of larger ones would use up the time in which it may run.
_LARGEST_IN_LINE = 2**14


class Core:
    def __init__(
        self, policies: Mapping[str, Policy], endings: Outcomes, limits: Limits, max_attempts: int
    ) -> None:
        self._policies = policies
        self._endings = endings
        self._limits = limits
        self._max_attempts = max_attempts
        self._throttle = RateLimiter()
        self.revocations = Revocations()
        self.timetable = Scheduled()
        # The furthest time until which a task was parked, or is on its way to being parked.
        self.latest_due = 0.0
        self.started: Counter[str] = Counter()
        # Jobs that a rate limit lets start in a moment, and when.
        self.held: dict[Claim, float] = {}
        self.reserved: deque[Claim] = deque()
        self.preparing: list[Claim] = []
        self.running: list[Claim] = []
        self.stopping = False

    @property
    def idle(self) -> bool:
        return not (self.held or self.reserved or self.preparing or self.running)

    @property
    def unstarted(self) -> list[Claim]:
        return [*self.preparing, *self.held, *self.reserved]

    def dispatch_at(self) -> float:
        return min(self.held.values(), default=math.inf)

    def received(self, delivery: Delivery, now: float) -> list[Action]:
        if self.stopping:
            return [Settle(delivery, Restore())]
        try:
            if delivery.defect:
                raise DecodeError(delivery.defect)
            job = Claim(delivery, read_task(delivery.message, self._limits), now)
        except CeleryWireError as error:
            return self.refused(delivery, error, now)
        if original := self._running_twin(job):
            original.twins.append(delivery)
            return []
        if self.timetable:
            self.timetable.drop_past(now)
            self.timetable.remove(job.task.id)
        is_new = (
            not delivery.cut_off and delivery.message.headers.get(_SEEN_HEADER) != job.task.retries
        )
        reports: list[Action] = [Report("received", job)] if is_new else []
        verdict = self._judge(job, now)
        if verdict is Verdict.RUN:
            job.is_async = self._policies[job.task.name].is_async
            job.admitted = delivery.cut_off
            self.reserved.append(job)
            return reports
        return (reports if verdict is Verdict.NOT_DUE else []) + self._turn_away(job, verdict, now)

    def refused(self, delivery: Delivery, error: Exception, now: float) -> list[Action]:
        """The message cannot be read, or what it asks for cannot be done."""
        if task := salvage_task(delivery.message, self._limits):
            return self._give_up(Claim(delivery, task), error, now)
        return [Settle(delivery, Quarantine(_reason(error)))]

    def dispatch(self, free_processes: int, now: float, free_async: int = 0) -> list[Action]:
        actions: list[Action] = []
        for due in sorted(self.held, key=lambda job: job.turn or 0, reverse=True):
            if self.held[due] <= now:
                del self.held[due]
                self.reserved.appendleft(due)
        free = {False: free_processes, True: free_async}
        while not any(map(self._runs_alone, self.running)) and (job := self._next_with_room(free)):
            policy = self._policies[job.task.name]
            if original := self._running_twin(job):
                original.twins.append(job.delivery)
            elif (verdict := self._judge(job, now)) is not Verdict.RUN:
                actions += self._turn_away(job, verdict, now)
            elif (waiting := self._wait_for_turn(job, policy, now)) is not None:
                actions += waiting
            elif job.delivery.redelivered and not job.checked:
                self.preparing.append(job)
                actions.append(Check(job))
            elif self.running and self._runs_alone(job):
                self.reserved.appendleft(job)
                break
            elif not policy.acks_late and not job.acknowledged:
                self.preparing.append(job)
                actions.append(MarkAtMostOnce(job))
            else:
                free[job.is_async] -= 1
                actions += self._start(job, now)
        return actions

    def line_up(self, most: int, now: float) -> list[Start]:
        """Give up the next few jobs, if they need no preparation, for one process to run in turn.

        Each comes back through `began` or `withdrawn` before any other input but an ending.
        """
        starts: list[Start] = []
        if self.preparing or self.held or any(map(self._runs_alone, self.running)):
            return starts
        while self.reserved and len(starts) < most:
            job = self.reserved[0]
            policy = self._policies.get(job.task.name)
            is_plain = policy and policy.acks_late and not (policy.interval or policy.is_async)
            is_fresh = not (job.delivery.redelivered or job.deaths)
            is_small = len(job.delivery.message.body) <= _LARGEST_IN_LINE
            if not (is_plain and is_fresh and is_small and self._judge(job, now) is Verdict.RUN):
                break
            starts.append(self._start_action(self.reserved.popleft()))
        return starts

    def began(self, job: Claim, now: float) -> list[Action]:
        job.started_at = now
        self.running.append(job)
        self.started[job.task.shadow or job.task.name] += 1
        return [Report("started", job)]

    def withdrawn(self, jobs: Sequence[Claim]) -> None:
        self.reserved.extendleft(reversed(jobs))

    def checked(self, job: Claim, stored: Result, attempts: int, now: float) -> list[Action]:
        if job not in self.preparing:
            return []
        self.preparing.remove(job)
        job.checked, job.suspect = True, attempts > 0
        if stored.status == results.SUCCESS:
            # Its worker may have died between storing the result and sending what follows.
            try:
                effects = self._endings.successors(job.task, stored.value, now, again=True)
            except BAD_SIGNATURE as fault:
                return self._give_up(job, fault, now)
            return self._settle(job, Ack(), effects)
        if job.delivery.cut_off:
            return self._give_up(job, WorkerLostError("its worker was lost while it ran"), now)
        # The first delivery's attempt is not counted on the broker: that would tax every task.
        if job.suspect and attempts + 1 >= self._max_attempts:
            error = WorkerLostError(f"the whole worker died during {attempts + 1} attempts")
            return self._give_up(job, error, now)
        return self._reserve_first(job)

    def acked_early(self, job: Claim, was_ours: bool) -> list[Action]:
        self.preparing.remove(job)
        job.acknowledged = was_ours
        return self._reserve_first(job) if was_ours else self._settle(job, Restore())

    def finished(self, job: Claim, outcome: Outcome, now: float) -> list[Action]:
        self.running.remove(job)
        job.run_seconds = outcome.runtime or now - (job.started_at or now)
        if job.terminated_by and outcome.kind != "succeeded":
            return self._discard(job, "terminated", now)
        failure = {"exception": outcome.summary, "traceback": outcome.traceback}
        fate: Disposition = Ack()
        match outcome.kind:
            case "succeeded":
                fields = {"result": outcome.summary, "runtime": outcome.runtime}
                reports = [Report("succeeded", job, fields)]
            case "failed" | "retried":
                reports = [Report(outcome.kind, job, failure)]
            case "rejected":
                fate = Quarantine(outcome.summary)
                reports = [
                    Report("failed", job, failure),
                    Report("rejected", job, {"requeue": False}),
                ]
            case "requeued" if job.acknowledged:
                return self._give_up(job, Reject("it may not start twice, so is not requeued"), now)
            case "requeued":
                fate, reports = Restore(), [Report("rejected", job, {"requeue": True})]
            case _:
                reports = []
        return [*self._settle(job, fate, outcome.effects), *reports]

    def timed_out(self, job: Claim, limit: float, now: float) -> list[Action]:
        self.running.remove(job)
        job.run_seconds = limit
        return self._fail(job, TimeLimitExceeded(limit), Ack(), now)

    def died(
        self, job: Claim, cause: str, now: float, in_company: bool = False, is_blamed: bool = True
    ) -> list[Action]:
        """The job's process ended in the middle of it."""
        self.running.remove(job)
        if job.terminated_by:
            return self._discard(job, "terminated", now)
        job.deaths += is_blamed or job.acknowledged
        job.suspect |= in_company and job.deaths + 1 >= self._max_attempts
        if not job.acknowledged and job.deaths < self._max_attempts:
            return [Report("interrupted", job, {"cause": cause}), *self._reserve_first(job)]
        error = WorkerLostError(f"the task's process {cause}, on attempt {job.deaths}")
        return self._give_up(job, error, now)

    def revoke(self, revocation: Revocation, signal: int | None, now: float) -> list[Action]:
        """With a signal, also terminate those of these tasks that are running."""
        named = Revocations()
        for revocations in (self.revocations, named):
            revocations.add(revocation, now + REVOKE_LIFETIME)
        actions: list[Action] = []
        for job in self.running:
            if signal and named.covers(job.task):
                job.terminated_by = signal
                actions.append(Terminate(job, signal))
        here = {job.task.id for job in (*self.running, *self.unstarted)}
        for job in [job for job in self.reserved if named.covers(job.task)]:
            self.reserved.remove(job)
            actions += self._discard(job, "revoked", now)
        for job in [job for job in self.held if named.covers(job.task)]:
            del self.held[job]
            actions += self._discard(job, "revoked", now)
        elsewhere = [task_id for task_id in revocation.ids if task_id not in here]
        records = [
            r for task_id in elsewhere for r in self._endings.revoked_elsewhere(task_id, now)
        ]
        return [*actions, Remember(revocation), MarkRevoked(tuple(records))]

    def learn_revoked(self, ids: Sequence[str], now: float) -> list[Action]:
        # An id that is known keeps its time, or workers would renew each other's for ever.
        new = [task_id for task_id in ids if task_id not in self.revocations.ids]
        self.revocations.add(Revocation(new), now + REVOKE_LIFETIME)
        return [Remember(Revocation(new))] if new else []

    def stop(self) -> list[Action]:
        """Start nothing more, and hand back at once what has not started."""
        self.stopping = True
        return self.hand_back()

    def abandon(self, now: float) -> list[Action]:
        """The pool has been killed. Its tasks go back, uncharged, unless they may not run again."""
        jobs, self.running = [*self.running, *self.unstarted], []
        self.preparing, self.held, self.reserved = [], {}, deque()
        error = WorkerLostError("the worker was shut down before the task ended")
        actions: list[Action] = []
        for job in jobs:
            actions += (
                self._give_up(job, error, now) if job.acknowledged else self._settle(job, Restore())
            )
        return actions

    def hand_back(self, queue: str | None = None) -> list[Action]:
        """Also for a lost connection, after which the broker may give these to another worker."""
        # Nobody else will run a job that is already acknowledged, or is just being.
        checking = [job for job in self.preparing if job.delivery.redelivered and not job.checked]
        jobs = [
            job
            for job in (*checking, *self.held, *self.reserved)
            if not job.acknowledged and queue in (None, job.delivery.queue)
        ]
        leaving = set(jobs)
        self.preparing = [job for job in self.preparing if job not in leaving]
        self.held = {job: start for job, start in self.held.items() if job not in leaving}
        self.reserved = deque(job for job in self.reserved if job not in leaving)
        return [action for job in jobs for action in self._settle(job, Restore())]

    def _running_twin(self, job: Claim) -> Claim | None:
        if not job.delivery.redelivered or job.acknowledged or job.started_at is not None:
            return None
        return next((other for other in self.running if other.key == job.key), None)

    def _runs_alone(self, job: Claim) -> bool:
        """Beside any other task, it could be given up on for a crash that was the other's."""
        return job.suspect or (job.delivery.redelivered and self._max_attempts <= 2)

    def _next_with_room(self, free: dict[bool, int]) -> Claim | None:
        room = dict(free)
        for job in self.preparing:
            room[job.is_async] -= 1
        for job in self.reserved if max(room.values()) > 0 else ():
            if room[job.is_async] > 0:
                self.reserved.remove(job)
                return job
        return None

    def _start(self, job: Claim, now: float) -> list[Action]:
        is_counted = job.delivery.redelivered and job.started_at is None
        counting: list[Action] = [CountAttempt(job)] if is_counted else []
        return [*counting, self._start_action(job), *self.began(job, now)]

    def _start_action(self, job: Claim) -> Start:
        policy = self._policies[job.task.name]
        hard = job.task.time_limit or policy.time_limit
        return Start(job, hard, job.task.soft_time_limit or policy.soft_time_limit)

    def _judge(self, job: Claim, now: float) -> Verdict:
        verdict = judge(job.task, Facts(now, self._policies, self.revocations))
        if job.delivery.cut_off and verdict in (Verdict.EXPIRED, Verdict.NOT_DUE):
            return Verdict.RUN  # It did start, and its check will end it.
        # If the clock is set back, a job that is already acknowledged cannot be parked.
        return Verdict.RUN if job.acknowledged and verdict is Verdict.NOT_DUE else verdict

    def _turn_away(self, job: Claim, verdict: Verdict, now: float) -> list[Action]:
        match verdict:
            case Verdict.UNKNOWN:
                return self._give_up(job, NotRegistered(job.task.name), now)
            case Verdict.NOT_DUE:
                due = next_verdict_at(job.task)
                return self._park(job, Park(due), due)
            case _:
                return self._discard(job, verdict.name.lower(), now)

    def _wait_for_turn(self, job: Claim, policy: Policy, now: float) -> list[Action] | None:
        wait = None if job.admitted else self._throttle.wait(job, policy.interval, now)
        if isinstance(wait, Park):
            return self._park(job, wait, job.turn or wait.until)
        if wait is not None:
            self.held[job] = wait
            return []
        job.admitted = True
        return None

    def _park(self, job: Claim, park: Park, due: float) -> list[Action]:
        self.timetable.add(job, due)
        self.latest_due = max(self.latest_due, due)
        marks: dict[str, Any] = {_SEEN_HEADER: job.task.retries, **park.headers}
        if job.delivery.redelivered:
            marks["redelivered"] = True
        known = job.delivery.message.headers
        return self._settle(
            job, Park(park.until, {k: v for k, v in marks.items() if known.get(k) != v})
        )

    def _discard(self, job: Claim, why: str, now: float) -> list[Action]:
        effects = self._endings.revoked(job.task, TaskRevokedError(why), now)
        signal = job.terminated_by
        fields = {"terminated": bool(signal), "signum": signal, "expired": why == "expired"}
        return [*self._settle(job, Ack(), effects), Report("revoked", job, fields)]

    def _reserve_first(self, job: Claim) -> list[Action]:
        if self.stopping and not job.acknowledged:
            return self._settle(job, Restore())
        self.reserved.appendleft(job)
        return []

    def _give_up(self, job: Claim, error: Exception, now: float) -> list[Action]:
        return self._fail(job, error, Quarantine(_reason(error)), now)

    def _fail(self, job: Claim, error: Exception, fate: Disposition, now: float) -> list[Action]:
        effects = self._endings.failed(job.task, error, now)
        fields = {"exception": brief(error), "traceback": None}
        return [*self._settle(job, fate, effects), Report("failed", job, fields)]

    def _settle(
        self, job: Claim, fate: Disposition, effects: Effects | None = None
    ) -> list[Action]:
        # The latest delivery is the one that the broker still counts as ours.
        *earlier, latest = job.delivery, *job.twins
        was_counted = job.delivery.redelivered and job.started_at is not None
        is_charged = job.suspect and job.delivery.redelivered
        is_over = was_counted or (is_charged and isinstance(fate, Ack | Quarantine))
        return [
            *([ForgetAttempts(job)] if is_over else []),
            *(Settle(delivery, Ack(), job.task) for delivery in earlier),
            Settle(latest, fate, job.task, effects or Effects(), job.run_seconds),
        ]


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
