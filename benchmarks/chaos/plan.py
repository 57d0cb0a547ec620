"""The faults of a run, drawn from its seed before it starts."""

import random
from dataclasses import dataclass

from benchmarks.chaos.record import Kind

WORKERS = 3
CONCURRENCY = 2
_KINDS = {
    Kind.KILL_WORKER: 5,
    Kind.KILL_PROCESS: 5,
    Kind.CUT: 4,
    Kind.RESTART_BROKER: 1,
    Kind.KILL_BROKER: 1,
}


@dataclass(frozen=True)
class PlannedFault:
    """A fault to come. It is injected once `moment` of its batch of tasks has been sent."""

    kind: Kind
    moment: float
    worker: int
    process: int


def draw_faults(chance: random.Random) -> list[PlannedFault]:
    kinds = chance.sample(list(_KINDS), sum(_KINDS.values()), counts=list(_KINDS.values()))
    return [
        PlannedFault(kind, chance.uniform(0.2, 0.8), *map(chance.randrange, (WORKERS, CONCURRENCY)))
        for kind in kinds
    ]
