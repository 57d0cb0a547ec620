"""What happened in a run, and which duplicates the faults explain. No I/O."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Enum

# A task is in flight for a moment on each side of its run: reserved, and not yet acknowledged.
MARGIN = 0.25


class Kind(Enum):
    """A kind of fault."""

    KILL_WORKER = "kill a worker"
    KILL_PROCESS = "kill a pool process"
    CUT = "cut a worker's connections"
    RESTART_BROKER = "restart the broker"
    KILL_BROKER = "kill the broker and start it again"


class Cause(Enum):
    """Why a task ran more than once."""

    RUNNING = "running at a fault"
    SENDING = "being sent at a fault"
    PARENT = "retry of a duplicate"
    PARKING = "being parked at a fault"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Send:
    """One call of the producer, whether or not it returned."""

    task: str
    began: float
    ended: float


@dataclass(frozen=True)
class Run:
    """One execution of a task. One that was killed ends when it was last heard of."""

    task: str
    retries: int
    worker: str
    pid: int
    redelivered: bool
    due: float | None
    began: float
    ended: float

    @property
    def early(self) -> bool:
        return self.due is not None and self.began < self.due


@dataclass(frozen=True)
class Fault:
    """An injected fault: the broker's with no `worker`, and the whole worker's with no `pid`."""

    kind: Kind
    began: float
    ended: float
    worker: str | None = None
    pid: int | None = None

    def overlaps(self, began: float, ended: float) -> bool:
        return began - MARGIN <= self.ended and self.began <= ended + MARGIN

    def hits(self, run: Run) -> bool:
        is_target = self.worker in (None, run.worker) and self.pid in (None, run.pid)
        return is_target and self.overlaps(run.began, run.ended)


@dataclass(frozen=True)
class Record:
    """Every send, execution and fault of a run."""

    sends: list[Send]
    runs: list[Run]
    faults: list[Fault]
    # Whether parking is a publish and then an acknowledgement, with room for a fault between.
    parks_by_copying: bool

    def in_flight(self, runs: list[Run]) -> int:
        return sum(any(fault.hits(run) for fault in self.faults) for run in runs)

    def duplicates(self) -> list[tuple[str, Cause]]:
        """The task and the cause of each run beyond the first of its attempt."""
        sends, attempts = defaultdict(list), defaultdict(list)
        for send in self.sends:
            sends[send.task].append(send)
        for run in sorted(self.runs, key=lambda run: run.began):
            attempts[run.task, run.retries].append(run)
        found = []
        for (task, retries), runs in attempts.items():
            if extra := len(runs) - 1:
                parents = attempts.get((task, retries - 1), [])
                causes = list(self._allowances(runs, parents, sends[task]).elements())
                found += [(task, cause) for cause in (causes + [Cause.UNEXPLAINED] * extra)[:extra]]
        return found

    def _allowances(self, runs: list[Run], parents: list[Run], sends: list[Send]) -> Counter[Cause]:
        """How many more runs of one attempt each cause accounts for."""
        allowed = Counter({Cause.RUNNING: self.in_flight(runs[:-1])})
        if parents:
            allowed[Cause.PARENT] = len(parents) - 1
            allowed[Cause.SENDING] = self.in_flight(parents)
        else:
            outages = [fault for fault in self.faults if fault.worker is None]
            allowed[Cause.SENDING] = sum(
                any(fault.overlaps(send.began, send.ended) for fault in outages)
                for send in sends[:-1]
            )
        if self.parks_by_copying and (due := runs[0].due):
            sent = parents[0].ended if parents else sends[0].began
            during = [
                fault for fault in self.faults if fault.pid is None and fault.overlaps(sent, due)
            ]
            # A worker's second copy is marked. One that the broker itself dead-letters is not.
            of_workers = sum(fault.worker is not None for fault in during)
            marked = sum(run.redelivered for run in runs)
            allowed[Cause.PARKING] = min(of_workers, marked) + len(during) - of_workers
        return allowed
