"""The prefork pool. A process gets one job at a time, so a signal can hit no other."""

import gc
import math
import os
import signal
import time
import traceback
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct

from celery_wire.worker.actions import Start
from celery_wire.worker.child import (
    HANDLED_SIGNALS,
    SOFT_LIMIT_SIGNAL,
    Child,
    Execute,
    flush_output,
)
from celery_wire.worker.endings import Outcome
from celery_wire.worker.job import Job
from celery_wire.worker.pipe import Pipe


class Finished(Struct, frozen=True):
    job: Job
    outcome: Outcome


class TimedOut(Struct, frozen=True):
    job: Job
    limit: float


class Died(Struct, frozen=True):
    job: Job
    cause: str


PoolEvent = Finished | TimedOut | Died

# A task that is told to end has this many seconds to clean up. Then it is killed.
_TERMINATE_GRACE = 5.0


@dataclass(eq=False, slots=True)
class _Process:
    pid: int
    pipe: Pipe
    start: Start | None = None
    soft_deadline: float = math.inf
    hard_deadline: float = math.inf
    # A process that is on its way out gets no more jobs.
    doomed: bool = False
    timed_out: bool = False


class Pool:
    def __init__(self, size: int, execute: Execute, after_fork: Callable[[], None]) -> None:
        self.size = size
        self._execute = execute
        self._after_fork = after_fork
        self._processes: list[_Process] = []

    @property
    def free(self) -> int:
        return sum(process.start is None and not process.doomed for process in self._processes)

    def descriptors(self) -> list[int]:
        return [process.pipe.descriptor for process in self._processes if not process.pipe.closed]

    def seconds_to_deadline(self) -> float:
        deadlines = (min(p.soft_deadline, p.hard_deadline) for p in self._processes)
        return min(deadlines, default=math.inf) - time.monotonic()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._staff()]

    def pid_of(self, job: Job) -> int | None:
        return next((p.pid for p in self._processes if p.start and p.start.job is job), None)

    def resize(self, size: int) -> None:
        self.size = size
        self.fill()

    def restart(self) -> None:
        """Replace every process, each as soon as it is idle."""
        for process in self._processes:
            process.doomed = True
        self.fill()

    def fill(self) -> None:
        """Bring the pool to its size. No task is disturbed."""
        staff = self._staff()
        for process in [p for p in staff if not p.start][: max(len(staff) - self.size, 0)]:
            process.doomed = True
        for process in self._processes:
            if process.doomed and not process.start:
                process.pipe.close()  # It leaves when it reads the end.
        for _ in range(self.size - len(staff)):
            self._processes.append(self._fork())

    def terminate(self, job: Job, number: int) -> None:
        process = next(p for p in self._processes if p.start and p.start.job is job)
        if number != SOFT_LIMIT_SIGNAL:
            process.doomed = True
            process.hard_deadline = min(process.hard_deadline, time.monotonic() + _TERMINATE_GRACE)
            with suppress(OSError):
                process.pipe.send(None)
        os.kill(process.pid, number)

    def _staff(self) -> list[_Process]:
        return [process for process in self._processes if process.start or not process.doomed]

    def start(self, start: Start) -> None:
        process = next(p for p in self._processes if p.start is None and not p.doomed)
        now = time.monotonic()
        process.start = start
        process.soft_deadline = now + (start.soft_time_limit or math.inf)
        process.hard_deadline = now + (start.time_limit or math.inf)
        try:
            process.pipe.send(start.job.delivery)
        except OSError:
            self._kill(process)

    def collect(self, readable: Container[int], reap: bool) -> list[PoolEvent]:
        """Gather outcomes, enforce time limits, and replace processes that have ended."""
        events: list[PoolEvent] = []
        now = time.monotonic()
        for process in list(self._processes):
            if not process.pipe.closed and process.pipe.descriptor in readable:
                events += self._read(process)
            if now >= process.hard_deadline:
                process.timed_out = True
                self._kill(process)
            elif now >= process.soft_deadline:
                process.soft_deadline = math.inf
                os.kill(process.pid, SOFT_LIMIT_SIGNAL)
            if reap:
                events += self._reap(process)
        if (
            reap
            or any(process.doomed for process in self._processes)
            or len(self._processes) != self.size
        ):
            self.fill()
        return events

    def close(self) -> None:
        """Idle processes leave when their pipes close. Busy ones are killed."""
        for process in self._processes:
            process.pipe.close()
            if process.start:
                self._kill(process)
        for process in self._processes:
            os.waitpid(process.pid, 0)
        self._processes = []

    def _read(self, process: _Process) -> list[PoolEvent]:
        try:
            outcome = process.pipe.receive()
        except (EOFError, OSError):
            process.pipe.close()
            process.doomed = True
            return []
        start, process.start = process.start, None
        process.soft_deadline = process.hard_deadline = math.inf
        return [Finished(start.job, outcome)] if start else []

    def _kill(self, process: _Process) -> None:
        process.doomed = True
        process.soft_deadline = process.hard_deadline = math.inf
        os.kill(process.pid, signal.SIGKILL)

    def _reap(self, process: _Process) -> list[PoolEvent]:
        ended, status = os.waitpid(process.pid, os.WNOHANG)
        if not ended:
            return []
        # It may have answered just before it ended.
        events = (
            self._read(process) if not process.pipe.closed and process.pipe.is_readable() else []
        )
        self._processes.remove(process)
        process.pipe.close()
        if start := process.start:
            if process.timed_out and start.time_limit and not start.job.terminated_by:
                return [TimedOut(start.job, start.time_limit)]
            return [Died(start.job, _describe_exit(os.waitstatus_to_exitcode(status)))]
        return events

    def _fork(self) -> _Process:
        ours, theirs = Pipe.pair()
        parent_pid = os.getpid()
        flush_output()
        # The collector would touch every inherited object, and so copy the pages that are shared.
        gc.freeze()
        # Until it has handlers of its own, a signal to the child would act on the parent.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            gc.unfreeze()
            theirs.close()
            return _Process(pid, ours)
        status = 1
        try:
            for pipe in (ours, *(process.pipe for process in self._processes)):
                pipe.close()
            self._after_fork()
            Child(theirs, self._execute).serve(parent_pid)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            flush_output()
            os._exit(status)


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
