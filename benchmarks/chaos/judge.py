"""What became of each task, judged from the evidence of a run. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from benchmarks.chaos.journal import Run

# A task is still its worker's for a moment after it returns, until its outcome is stored.
MARGIN = 2.0
_FAILED = {"FAILURE", "REVOKED"}


class Call(msgspec.Struct, frozen=True, gc=False):
    """A task or a workflow whose send returned. Its caller awaits `value` from the last task."""

    tasks: tuple[str, ...]
    value: int
    sent: float


class Result(msgspec.Struct, frozen=True, gc=False):
    """What the result backend has for a task."""

    status: str = "PENDING"
    result: Any = None


@dataclass(frozen=True)
class Fault:
    """An injected fault, and the pool processes that it killed."""

    kind: str
    began: float
    ended: float
    killed: tuple[int, ...] = ()

    def interrupted(self, run: Run) -> bool:
        return run.pid in self.killed and (run.ended is None or run.ended > self.began - MARGIN)


@dataclass(frozen=True)
class Evidence:
    """All that is known of a run. `held` has the tasks that the broker still had at its end."""

    calls: list[Call]
    runs: Mapping[str, list[Run]]
    errbacks: set[str]
    results: Mapping[str, Result]
    held: set[str]
    faults: list[Fault]
    at_most_once: bool

    def result(self, task: str) -> Result:
        return self.results.get(task) or Result()

    def finished(self, task: str) -> bool:
        return any(run.is_last for run in self.runs.get(task, ()))


@dataclass(frozen=True)
class Verdict:
    """Task ids. A workflow goes by its last task's, and a task is in `doubled` for each repeat."""

    lost: list[str] = field(default_factory=list)
    doubled: list[str] = field(default_factory=list)
    wrongly_failed: list[str] = field(default_factory=list)
    never_ended: list[str] = field(default_factory=list)
    rightly_failed: list[str] = field(default_factory=list)
    early: list[str] = field(default_factory=list)
    doubled_by_no_fault: list[str] = field(default_factory=list)


def judge(evidence: Evidence) -> Verdict:
    verdict = Verdict()
    failed = []
    for call in evidence.calls:
        name = call.tasks[-1]
        outcome = evidence.result(name)
        all_ran = all(map(evidence.finished, call.tasks))
        if outcome.status != "SUCCESS" and outcome.status not in _FAILED:
            is_gone = not all_ran and evidence.held.isdisjoint(call.tasks)
            (verdict.lost if is_gone else verdict.never_ended).append(name)
        elif _failed_tasks(evidence, call):
            failed.append(call)
        elif not all_ran or outcome.result != call.value:
            verdict.lost.append(name)
    _judge_failures(evidence, failed, verdict)
    _judge_runs(evidence, verdict)
    return verdict


def _failed_tasks(evidence: Evidence, call: Call) -> list[str]:
    # An errback shows a failure that a later SUCCESS has replaced.
    return [
        task
        for task in call.tasks
        if task in evidence.errbacks or evidence.result(task).status in _FAILED
    ]


def _judge_failures(evidence: Evidence, calls: list[Call], verdict: Verdict) -> None:
    kills = [fault for fault in evidence.faults if fault.killed] if evidence.at_most_once else []
    # A killed process may have been given one more task, which never got to write in the journal.
    spare = sorted(kill.began for kill in kills for _ in kill.killed)
    for call in sorted(calls, key=lambda call: call.sent):
        # The later ones fail because of the first.
        cause = _failed_tasks(evidence, call)[0]
        runs = evidence.runs.get(cause, [])
        is_right = any(kill.interrupted(run) for kill in kills for run in runs)
        never_started = all(run.ended and not run.is_last for run in runs)
        later_kills = [moment for moment in spare if moment > call.sent]
        if not is_right and never_started and later_kills:
            spare.remove(later_kills[0])
            is_right = True
        (verdict.rightly_failed if is_right else verdict.wrongly_failed).append(call.tasks[-1])


def _judge_runs(evidence: Evidence, verdict: Verdict) -> None:
    """This covers the tasks of sends that raised too, since each of those was sent only once."""
    sent = {task: call.sent for call in evidence.calls for task in call.tasks}
    for task, runs in evidence.runs.items():
        attempts = set()
        for run in runs:
            if run.due and run.time < run.due:
                verdict.early.append(task)
            if run.retries in attempts:
                verdict.doubled.append(task)
                since = sent.get(task, 0) - MARGIN
                if not any(f.began < run.time and f.ended > since for f in evidence.faults):
                    verdict.doubled_by_no_fault.append(task)
            attempts.add(run.retries)
