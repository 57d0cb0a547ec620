"""A pool of any kind. Tasks run in child processes, so none can block or crash the worker."""

import itertools
import logging
import math
import signal
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.settings import Settings
from celery_wire.worker.core.actions import Start
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.batch import Tickets
from celery_wire.worker.pool.child.base import Execute, Interrupt
from celery_wire.worker.pool.ipc import Pipe
from celery_wire.worker.pool.kinds import PoolKind
from celery_wire.worker.pool.process import SOFT_LIMIT_SIGNAL, Process

logger = logging.getLogger(__name__)


class Finished(Struct, frozen=True):
    job: Claim
    outcome: Outcome


class TimedOut(Struct, frozen=True):
    job: Claim
    limit: float


class Died(Struct, frozen=True):
    job: Claim
    cause: str
    # Whether its process takes other tasks too, any of which may be to blame.
    in_company: bool
    # False if one of those had been through more deaths, and so is the likelier cause.
    is_blamed: bool = True


class Began(Struct, frozen=True):
    """A job that was lined up is now running."""

    job: Claim


class Withdrawn(Struct, frozen=True):
    """These were lined up, and will not start."""

    jobs: list[Claim]


PoolEvent = Finished | TimedOut | Died | Began | Withdrawn

# A task that is told to end has this many seconds to clean up. Then its process is killed.
_GRACE = 5.0


@dataclass(eq=False, slots=True)
class _Run:
    start: Start
    soft_deadline: float
    hard_deadline: float
    kill_deadline: float = math.inf
    timed_out: bool = False


@dataclass(eq=False, slots=True)
class _Member:
    process: Process
    index: int
    tickets: Tickets
    # What it has been sent to run after its present task.
    line: deque[Start] = field(default_factory=deque)
    lined_up_at: float = 0.0
    runs: dict[int, _Run] = field(default_factory=dict)
    served: int = 0
    # A process that is on its way out gets no more jobs.
    doomed: bool = False


class Pool:
    def __init__(
        self,
        kind: PoolKind,
        size: int,
        execute: Execute,
        settings: Settings,
        after_fork: Callable[[], None],
        first_index: int = 1,
    ) -> None:
        self.kind = kind
        self.size = size
        self._execute = execute
        self._most_tasks = settings.worker_max_tasks_per_child or math.inf
        self._memory_limit = settings.worker_max_memory_per_child
        self._after_fork = after_fork
        self._first_index = first_index
        self._members: list[_Member] = []
        # A process that may have to retire after any task is sent only one at a time.
        self.takes_lines = not (kind.shared or self._memory_limit or self._most_tasks < math.inf)

    @property
    def busy(self) -> int:
        return sum(len(member.runs) for member in self._members)

    @property
    def free(self) -> int:
        available = self._available()
        return max(self.size - self.busy, 0) if self.kind.shared and available else len(available)

    @property
    def pids(self) -> list[int]:
        return [member.process.pid for member in self._staff()]

    def pid_of(self, job: Claim) -> int | None:
        found = self._find(job)
        return found[0].process.pid if found else None

    def pipes(self) -> list[Pipe]:
        return [m.process.pipe for m in self._members if not m.process.pipe.closed]

    def seconds_to_deadline(self) -> float:
        runs = (run for member in self._members for run in member.runs.values())
        deadlines = (min(run.soft_deadline, run.hard_deadline, run.kill_deadline) for run in runs)
        return min(deadlines, default=math.inf) - time.monotonic()

    def resize(self, size: int) -> None:
        self.size = size
        self.fill()

    def restart(self) -> None:
        """Replace every process, each as soon as it is idle."""
        for member in self._members:
            member.doomed = True
        self.fill()

    def fill(self) -> None:
        """Bring the pool to its size. No task is disturbed."""
        staff, wanted = self._staff(), min(self.size, 1) if self.kind.shared else self.size
        for member in [each for each in staff if not each.runs][: max(len(staff) - wanted, 0)]:
            member.doomed = True
        for member in self._members:
            if member.doomed and not member.runs:
                member.process.pipe.close()  # It leaves when it reads the end.
        for _ in range(wanted - len(staff)):
            taken = {member.index for member in self._staff()}
            index = next(i for i in itertools.count(self._first_index) if i not in taken)
            tickets = Tickets()
            self._members.append(_Member(self._fork(index, tickets), index, tickets))

    def start(self, start: Start) -> None:
        member = self._available()[0]
        member.process.send((self._begin(member, start), start.job.delivery))
        if member.served >= self._most_tasks:
            member.doomed = True
            self.fill()

    @property
    def has_lines(self) -> bool:
        return any(member.line for member in self._members)

    def line_up(self, starts: Sequence[Start]) -> list[PoolEvent]:
        """Have one free process run these in turn. `withdraw` before anything but `collect`."""
        member = self._available()[0]
        member.line.extend(starts[1:])
        member.lined_up_at = time.monotonic()
        member.tickets.issue(len(member.line))
        deliveries = [start.job.delivery for start in starts]
        member.process.send((self._begin(member, starts[0]), deliveries))
        return [Began(starts[0].job)]

    def withdraw(self) -> list[PoolEvent]:
        """Take back whatever is lined up. Afterwards each process has one task at most."""
        events: list[PoolEvent] = []
        # Each line goes back to the front, so the oldest, which may be more urgent, goes last.
        for member in sorted((m for m in self._members if m.line), key=lambda m: -m.lined_up_at):
            taken = member.tickets.take(len(member.line))
            jobs = [member.line.pop().job for _ in range(taken)][::-1]
            # For each ticket that the process took, an answer is on its way.
            while member.line and not member.process.pipe.closed:
                events += self._read(member)
            events.append(Withdrawn([start.job for start in member.line] + jobs))
            member.line.clear()
        return events

    def _begin(self, member: _Member, start: Start) -> int:
        soft, hard, now = start.soft_time_limit, start.time_limit, time.monotonic()
        if (soft or hard) and self.kind.interrupts == "none":
            logger.warning("Task %s: the %s pool has no time limits", start.job, self.kind.name)
            soft = hard = None
        member.served += 1
        member.runs[member.served] = _Run(start, now + (soft or math.inf), now + (hard or math.inf))
        return member.served

    def terminate(self, job: Claim, signal_number: int) -> None:
        """Does nothing if the job is not in this pool."""
        if found := self._find(job):
            self._interrupt(*found, signal_number)

    def collect(self, readable: Container[int], reap: bool) -> list[PoolEvent]:
        """Gather outcomes, enforce time limits, and replace processes that have ended."""
        events: list[PoolEvent] = []
        now, is_unsettled = time.monotonic(), reap or len(self._members) > self.size
        for member in list(self._members):
            if member.process.pipe.descriptor in readable:
                events += self._read(member)
            # Until its line is withdrawn, a signal could hit the task that comes next.
            for number, run in () if member.line else member.runs.items():
                self._enforce_limits(member, number, run, now)
            if reap:
                events += self._reap(member)
            is_unsettled |= member.doomed
        if is_unsettled:
            self.fill()
        return events

    def close(self) -> None:
        """Idle processes leave when their pipes close. Busy ones are killed."""
        self.size = 0
        for member in self._members:
            member.process.pipe.close()
            if member.runs:
                member.process.signal(signal.SIGKILL)
        for member in self._members:
            member.process.exit_cause(wait=True)
            member.tickets.close()
        self._members = []

    def _available(self) -> list[_Member]:
        shared = self.kind.shared
        return [m for m in self._members if not m.doomed and (shared or not m.runs)]

    def _staff(self) -> list[_Member]:
        """A shared process is replaced at once. One of its own counts until its task ends."""
        return [m for m in self._members if not m.doomed or (m.runs and not self.kind.shared)]

    def _find(self, job: Claim) -> tuple[_Member, int] | None:
        runs = ((m, number, run) for m in self._members for number, run in m.runs.items())
        return next(((m, number) for m, number, run in runs if run.start.job is job), None)

    def _enforce_limits(self, member: _Member, number: int, run: _Run, now: float) -> None:
        if now >= run.kill_deadline:
            run.kill_deadline, member.doomed = math.inf, True
            member.process.signal(signal.SIGKILL)
        elif now >= run.hard_deadline:
            run.soft_deadline = run.hard_deadline = math.inf
            run.timed_out = True
            self._interrupt(member, number, signal.SIGKILL)
        elif now >= run.soft_deadline:
            run.soft_deadline = math.inf
            self._interrupt(member, number, SOFT_LIMIT_SIGNAL)

    def _interrupt(self, member: _Member, number: int, signal_number: int) -> None:
        is_soft, by_signal = signal_number == SOFT_LIMIT_SIGNAL, self.kind.interrupts == "signal"
        if self.kind.interrupts == "none":
            return
        if not is_soft:
            run = member.runs[number]
            run.kill_deadline = min(run.kill_deadline, time.monotonic() + _GRACE)
            member.doomed |= by_signal  # So that the signal can hit no later task.
        if not (is_soft and by_signal) and not member.process.pipe.closed:
            member.process.send((number, Interrupt.SOFT_LIMIT if is_soft else Interrupt.STOP))
        if by_signal:
            member.process.signal(signal_number)

    def _read(self, member: _Member) -> list[PoolEvent]:
        events: list[PoolEvent] = []
        pipe = member.process.pipe
        while not pipe.closed and (not events or pipe.has_buffered):
            try:
                number, outcome, is_too_large = pipe.receive()
            except (EOFError, OSError):
                pipe.close()
                member.doomed = True
                break
            member.doomed |= is_too_large
            run = member.runs.pop(number)
            late = _timed_out(run) if outcome.kind != "succeeded" else None
            job, has_died = run.start.job, outcome.kind == "died"
            events.append(
                late or (Died(job, outcome.summary, False) if has_died else Finished(job, outcome))
            )
            if member.line:
                self._begin(member, member.line[0])
                events.append(Began(member.line.popleft().job))
        return events

    def _reap(self, member: _Member) -> list[PoolEvent]:
        if (cause := member.process.exit_cause()) is None:
            return []
        events: list[PoolEvent] = []
        # It may have answered just before it ended.
        while not member.process.pipe.closed and member.process.pipe.is_readable():
            events += self._read(member)
        self._members.remove(member)
        member.process.pipe.close()
        member.tickets.close()
        events.append(Withdrawn([start.job for start in member.line]))
        runs = member.runs.values()
        most = max((run.start.job.deaths for run in runs), default=0)
        for run in runs:
            job = run.start.job
            events.append(_timed_out(run) or Died(job, cause, self.kind.shared, job.deaths == most))
        return events

    def _fork(self, index: int, tickets: Tickets) -> Process:
        host_class = self.kind.load_host()

        def serve(pipe: Pipe) -> None:
            self._after_fork()
            host = host_class(pipe, tickets, self._execute, self._memory_limit)
            self._execute.process_started(index)
            host.serve()
            self._execute.process_ending()

        return Process(serve)


def _timed_out(run: _Run) -> TimedOut | None:
    job, limit = run.start.job, run.start.time_limit
    return TimedOut(job, limit) if run.timed_out and limit and not job.terminated_by else None
