"""The worker's decisions. Each method takes one input and returns actions: no I/O, no clock.

A job is reserved, perhaps prepared (checked, or acknowledged early), then running. Every
delivery that comes in leaves in exactly one `Settle`.
"""

from collections import deque
from collections.abc import Mapping

from celery_wire.errors import (
    CeleryWireError,
    DecodeError,
    NotRegistered,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol import results
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Result
from celery_wire.protocol.task_reader import read_task, salvage_task
from celery_wire.protocol.text import brief
from celery_wire.worker.actions import (
    Ack,
    AckEarly,
    Action,
    Check,
    Effects,
    Fate,
    Park,
    Quarantine,
    Release,
    Report,
    Settle,
    Start,
)
from celery_wire.worker.endings import Endings, Outcome
from celery_wire.worker.job import Job, Policy
from celery_wire.worker.verdicts import Facts, Verdict, judge, next_verdict_at


class Core:
    def __init__(
        self, policies: Mapping[str, Policy], endings: Endings, limits: Limits, max_attempts: int
    ) -> None:
        self._policies = policies
        self._endings = endings
        self._limits = limits
        self._max_attempts = max_attempts
        self.reserved: deque[Job] = deque()
        self.preparing: list[Job] = []
        self.running: list[Job] = []
        self.stopping = False

    @property
    def idle(self) -> bool:
        return not (self.reserved or self.preparing or self.running)

    def received(self, delivery: Delivery, now: float) -> list[Action]:
        if self.stopping:
            return [Settle(delivery, Release())]
        try:
            if delivery.defect:
                raise DecodeError(delivery.defect)
            job = Job(delivery, read_task(delivery.message, self._limits))
        except CeleryWireError as error:
            return self.refused(delivery, error, now)
        if delivery.redelivered:
            for running in self.running:
                if running.key == job.key:
                    running.twins.append(delivery)
                    return []
        if (actions := self._turn_away(job, now)) is not None:
            return actions
        self.reserved.append(job)
        return [Report("received", job)]

    def refused(self, delivery: Delivery, error: Exception, now: float) -> list[Action]:
        """The message cannot be read, or what it asks for cannot be done."""
        if task := salvage_task(delivery.message, self._limits):
            return self._give_up(Job(delivery, task), error, now)
        return [Settle(delivery, Quarantine(_reason(error)))]

    def dispatch(self, free_processes: int, now: float) -> list[Action]:
        actions: list[Action] = []
        while self.reserved and free_processes > len(self.preparing):
            job = self.reserved.popleft()
            policy = self._policies[job.task.name]
            if not job.acknowledged and (turned_away := self._turn_away(job, now)) is not None:
                actions += turned_away
            elif job.delivery.redelivered and not job.checked:
                self.preparing.append(job)
                actions.append(Check(job))
            elif not policy.acks_late and not job.acknowledged:
                self.preparing.append(job)
                actions.append(AckEarly(job))
            else:
                free_processes -= 1
                self.running.append(job)
                hard = job.task.time_limit or policy.time_limit
                soft = job.task.soft_time_limit or policy.soft_time_limit
                actions += [Start(job, hard, soft), Report("started", job)]
        return actions

    def checked(self, job: Job, stored: Result, now: float) -> list[Action]:
        if job not in self.preparing:
            return []
        self.preparing.remove(job)
        if stored.status == results.SUCCESS:
            return self._settle(job, Ack())
        job.checked = True
        return self._reserve_first(job)

    def acked_early(self, job: Job, was_ours: bool) -> list[Action]:
        self.preparing.remove(job)
        job.acknowledged = was_ours
        return self._reserve_first(job) if was_ours else self._settle(job, Release())

    def finished(self, job: Job, outcome: Outcome) -> list[Action]:
        self.running.remove(job)
        failure = {"exception": outcome.summary, "traceback": outcome.traceback}
        fate: Fate = Ack()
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
            case "requeued":
                fate, reports = Release(), [Report("rejected", job, {"requeue": True})]
            case "ignored":
                reports = []
        return [*self._settle(job, fate, outcome.effects), *reports]

    def timed_out(self, job: Job, limit: float, now: float) -> list[Action]:
        self.running.remove(job)
        return self._fail(job, TimeLimitExceeded(limit), Ack(), now)

    def died(self, job: Job, cause: str, now: float) -> list[Action]:
        """The job's process ended in the middle of it."""
        self.running.remove(job)
        job.deaths += 1
        if not job.acknowledged and job.deaths < self._max_attempts:
            return [Report("interrupted", job, {"cause": cause}), *self._reserve_first(job)]
        error = WorkerLostError(f"the task's process {cause}, on attempt {job.deaths}")
        return self._give_up(job, error, now)

    def stop(self) -> list[Action]:
        """Start nothing more, and hand back at once what has not started."""
        self.stopping = True
        return self.hand_back()

    def hand_back(self) -> list[Action]:
        """Also for a lost connection, after which the broker may give these to another worker."""
        # Nobody else will run a job that is already acknowledged.
        checking = [job for job in self.preparing if job.delivery.redelivered and not job.checked]
        unstarted = [*checking, *(job for job in self.reserved if not job.acknowledged)]
        self.preparing = [job for job in self.preparing if job not in checking]
        self.reserved = deque(job for job in self.reserved if job.acknowledged)
        return [action for job in unstarted for action in self._settle(job, Release())]

    def _turn_away(self, job: Job, now: float) -> list[Action] | None:
        match judge(job.task, Facts(now, self._policies)):
            case Verdict.UNKNOWN:
                return self._give_up(job, NotRegistered(job.task.name), now)
            case Verdict.EXPIRED:
                effects = self._endings.revoked(job.task, TaskRevokedError("expired"), now)
                fields = {"terminated": False, "signum": None, "expired": True}
                return [*self._settle(job, Ack(), effects), Report("revoked", job, fields)]
            case Verdict.NOT_DUE:
                return self._settle(job, Park(next_verdict_at(job.task)))
            case Verdict.RUN:
                return None

    def _reserve_first(self, job: Job) -> list[Action]:
        if self.stopping and not job.acknowledged:
            return self._settle(job, Release())
        self.reserved.appendleft(job)
        return []

    def _give_up(self, job: Job, error: Exception, now: float) -> list[Action]:
        return self._fail(job, error, Quarantine(_reason(error)), now)

    def _fail(self, job: Job, error: Exception, fate: Fate, now: float) -> list[Action]:
        effects = self._endings.failed(job.task, error, now)
        fields = {"exception": brief(error), "traceback": None}
        return [*self._settle(job, fate, effects), Report("failed", job, fields)]

    def _settle(self, job: Job, fate: Fate, effects: Effects | None = None) -> list[Action]:
        # The latest delivery is the one that the broker still counts as ours.
        *earlier, latest = job.delivery, *job.twins
        return [
            *(Settle(delivery, Ack(), job.task) for delivery in earlier),
            Settle(latest, fate, job.task, effects or Effects()),
        ]


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
