"""The cells of the table, and the faults that a cell's seed gives it."""

import random
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.chaos.apps import AppKind
from celery_conform.servers import Broker

WORKERS = 2
CONCURRENCY = 2


class WorkerKind(StrEnum):
    """Whose worker runs the app."""

    REFERENCE = "reference"
    CELERY = "celery"


class FaultKind(StrEnum):
    """A kind of fault. docs/chaos.md describes each."""

    KILL_WORKER = "kill-worker"
    KILL_PROCESS = "kill-process"
    RESET = "reset"
    SILENCE = "silence"
    RESTART = "restart"
    FULL = "full"
    FAILOVER = "failover"


_TIMES = {
    FaultKind.KILL_WORKER: 3,
    FaultKind.KILL_PROCESS: 5,
    FaultKind.RESET: 5,
    FaultKind.SILENCE: 1,
    FaultKind.RESTART: 2,
    FaultKind.FULL: 1,
    FaultKind.FAILOVER: 1,
}


@dataclass(frozen=True)
class Cell:
    """One run. It is watched for at least `watch` seconds after its last fault."""

    broker: Broker
    app: AppKind
    worker: WorkerKind
    faults: tuple[FaultKind, ...]
    tasks: int
    seed: int
    watch: float

    @property
    def name(self) -> str:
        faults = "all" if set(self.faults) == set(FaultKind) else "+".join(self.faults)
        return f"{self.broker}.{faults}.{self.app}.{self.worker}"


@dataclass(frozen=True)
class PlannedFault:
    """A fault to come. It is injected once `moment` of its share of the workload has been sent."""

    kind: FaultKind
    moment: float
    worker: int


def draw_faults(seed: int, kinds: tuple[FaultKind, ...]) -> list[PlannedFault]:
    chance = random.Random(seed)
    faults = [
        PlannedFault(kind, chance.uniform(0.4, 0.8), chance.randrange(WORKERS))
        for kind in kinds
        for _ in range(_TIMES[kind])
    ]
    chance.shuffle(faults)
    return faults
