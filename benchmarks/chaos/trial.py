"""The run of one cell, from the start of its broker to the verdict."""

import itertools
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from benchmarks.chaos import brokers, journal, settings
from benchmarks.chaos.apps import AppKind, make_app
from benchmarks.chaos.judge import Evidence, Fault, Verdict, judge
from benchmarks.chaos.plan import CONCURRENCY, WORKERS, Cell, FaultKind, PlannedFault, draw_faults
from benchmarks.chaos.producer import Producer
from benchmarks.chaos.workers import Workers
from benchmarks.chaos.workload import LONGEST_COUNTDOWN, USUAL_TASKS, Job, draw_jobs

# The usual workload goes out a little faster than the workers can run it, so that they are busy.
SENDING_SECONDS = 12
SILENT_SECONDS = 25
DOWN_SECONDS = 10
FULL_SECONDS = 20
_STALL_SECONDS = 2 * LONGEST_COUNTDOWN
_PAUSE_SECONDS = 3
_START_TIMEOUT = 120


@dataclass(frozen=True)
class Outcome:
    """The verdict on a cell, and what else the table says of it."""

    verdict: Verdict = field(default_factory=Verdict)
    tasks: int = 0
    sends_raised: int = 0
    # Tasks that ran although their send raised.
    unconfirmed_run: int = 0
    exits: int = 0


class Trial:
    """Starts a cell's broker and workers, which end when `stack` closes."""

    def __init__(self, cell: Cell, directory: Path, stack: ExitStack) -> None:
        self._cell = cell
        self._faults: list[Fault] = []
        self._restart_by_kill = itertools.cycle([True, False])
        self._journal = journal.Reader(directory / "journal.jsonl")
        deployment = brokers.Redis if cell.broker == "redis" else brokers.RabbitMQ
        self._broker = deployment(stack, replicated=FaultKind.FAILOVER in cell.faults)
        stack.callback(self._save_broker_logs)
        own, *links = (self._broker.link() for _ in range(1 + WORKERS))
        self._workers = stack.enter_context(closing(Workers(cell, links, self._journal.path)))
        urls, path = (own.broker.url, own.backend.url), str(self._journal.path)
        app = make_app(cell.app, *urls, settings.of_producer(cell), path, "producer")
        self._producer = Producer(app, max(cell.tasks, USUAL_TASKS) / SENDING_SECONDS, own.reset)

    def send_through_faults(self) -> None:
        jobs = draw_jobs(self._cell.seed, self._cell.tasks)
        faults = draw_faults(self._cell.seed, self._cell.faults)
        if not self._wait(self._pools_are_up, _START_TIMEOUT):
            raise TimeoutError(f"the workers had no pool after {_START_TIMEOUT} s")
        for number, fault in enumerate(faults):
            self._send_through(fault, jobs[number :: len(faults)])
        self._wait(lambda: self._has_paused(_PAUSE_SECONDS))

    def watch(self) -> None:
        """Wait for what comes late: restored tasks, second copies, and at-most-once failures."""
        until = self._faults[-1].ended + self._cell.watch
        self._wait(lambda: time.time() > until and self._has_paused(_STALL_SECONDS), interval=1)

    def conclude(self) -> Outcome:
        self._workers.close()
        self._journal.catch_up()
        calls = self._producer.confirmed
        tasks = [task for call in calls for task in call.tasks]
        evidence = Evidence(
            calls,
            self._journal.runs,
            self._journal.errbacks,
            self._broker.read_results(tasks),
            self._broker.held_tasks(),
            self._faults,
            at_most_once=self._cell.app is AppKind.DEFAULT,
        )
        verdict = judge(evidence)
        self._write_report(evidence, verdict)
        unconfirmed_run = len(evidence.runs.keys() - set(tasks))
        errors = len(self._producer.errors)
        return Outcome(verdict, len(tasks), errors, unconfirmed_run, self._workers.exits)

    def _send_through(self, fault: PlannedFault, jobs: list[Job]) -> None:
        # A worker that a fault has left without a pool stays so, and the verdict shows the harm.
        self._wait(self._pools_are_up, _STALL_SECONDS)
        producer, runs = self._producer, self._journal.runs
        before, share = producer.tasks_sent, sum(len(job.steps) for job in jobs)
        # The workers catch up first, or a large run would be past its faults with little done.
        self._wait(lambda: len(runs) >= 0.9 * before or self._has_paused(_PAUSE_SECONDS))
        producer.start(jobs)
        self._wait(lambda: producer.has_sent(before + int(fault.moment * share)))
        self._wait(lambda: self._busy_process(fault.worker), _STALL_SECONDS)
        self._inject(fault)
        self._wait(lambda: producer.has_sent(before + share))

    def _inject(self, fault: PlannedFault) -> None:
        link, pool = self._workers.running[fault.worker].link, self._pool(fault.worker)
        began, killed = time.time(), []
        match fault.kind:
            case FaultKind.KILL_WORKER:
                killed = pool
                self._workers.replace(fault.worker)
            case FaultKind.KILL_PROCESS:
                busy = self._busy_process(fault.worker)
                killed = [busy] if busy else pool[:1]
                for pid in killed:
                    os.kill(pid, signal.SIGKILL)
            case FaultKind.RESET:
                link.reset()
            case FaultKind.SILENCE:
                link.silence()
                self._pass(SILENT_SECONDS)
                link.end_silence()
            case FaultKind.RESTART:
                self._broker.stop(kill=next(self._restart_by_kill))
                self._pass(DOWN_SECONDS)
                self._broker.resume()
            case FaultKind.FULL:
                self._broker.set_full(True)
                self._pass(FULL_SECONDS)
                self._broker.set_full(False)
            case FaultKind.FAILOVER:
                self._broker.fail_over()
        self._faults.append(Fault(fault.kind, began, time.time(), tuple(killed)))

    def _pool(self, place: int) -> list[int]:
        started = self._journal.pools[self._workers.running[place].name]
        killed = {pid for fault in self._faults for pid in fault.killed}
        return [pid for pid in started if pid not in killed and psutil.pid_exists(pid)]

    def _pools_are_up(self) -> bool:
        return all(len(self._pool(place)) >= CONCURRENCY for place in range(WORKERS))

    def _busy_process(self, place: int) -> int | None:
        runs = (self._journal.latest.get(pid) for pid in self._pool(place))
        return next((run.pid for run in runs if run and run.ended is None), None)

    def _has_paused(self, seconds: float) -> bool:
        since = max([self._journal.progressed, *(fault.ended for fault in self._faults)])
        return time.time() > since + seconds

    def _pass(self, seconds: float) -> None:
        self._wait(lambda: False, seconds, interval=0.5)

    def _wait(
        self, condition: Callable[[], object], timeout: float = math.inf, interval: float = 0.05
    ) -> bool:
        """Whether the condition came true in time. Meanwhile, workers that exit are replaced."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self._workers.replace_exited()
            self._journal.catch_up()
            if condition():
                return True
            time.sleep(interval)
        return False

    def _save_broker_logs(self) -> None:
        for number, log in enumerate(self._broker.logs(), 1):
            self._journal.path.with_name(f"broker{number}.log").write_text(log)

    def _write_report(self, evidence: Evidence, verdict: Verdict) -> None:
        amiss = {*verdict.lost, *verdict.wrongly_failed, *verdict.never_ended}
        report = {
            "faults": evidence.faults,
            "verdict": verdict,
            "tasks": {
                task: {"result": evidence.result(task), "runs": evidence.runs.get(task, [])}
                for call in evidence.calls
                if call.tasks[-1] in amiss
                for task in call.tasks
            },
            "send_errors": self._producer.errors,
        }
        self._journal.path.with_name("report.json").write_bytes(msgspec.json.encode(report))
