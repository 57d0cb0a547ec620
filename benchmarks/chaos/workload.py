"""The tasks and workflows that a seed gives. No I/O."""

import random
from dataclasses import dataclass
from enum import Enum

# The size of a cell of the table. A larger workload has no more tasks that take time than this one.
USUAL_TASKS = 1000
LONGEST_COUNTDOWN = 10
# A large workload sends its plain tasks in about this many batches.
_BATCHES = 2500


class Shape(Enum):
    """What one call of the producer sends."""

    PLAIN = "plain"
    ETA = "eta"
    RETRY = "retry"
    CHAIN = "chain"
    CHORD = "chord"


_SHARES = {Shape.PLAIN: 40, Shape.ETA: 15, Shape.RETRY: 15, Shape.CHAIN: 15, Shape.CHORD: 15}


@dataclass(frozen=True, slots=True)
class Step:
    """One task: the seconds that each attempt takes, and the countdown of each retry."""

    work: float
    retry_countdowns: tuple[float, ...] = ()


@dataclass(frozen=True)
class Job:
    """What is sent in one call. A chord's last step is its body."""

    number: int
    shape: Shape
    steps: list[Step]
    countdown: float | None = None


def draw_jobs(seed: int, tasks: int) -> list[Job]:
    """Jobs that have exactly `tasks` tasks between them."""
    chance = random.Random(seed)
    sizes = {Shape.PLAIN: max(tasks // _BATCHES, 1), Shape.CHAIN: 3, Shape.CHORD: 4}

    def draw_step(shape: Shape) -> Step:
        work = 0.0
        if chance.random() < USUAL_TASKS / tasks:
            work = chance.uniform(0.3, 1.2) if chance.random() < 0.05 else chance.uniform(0, 0.02)
        retries = 0
        if shape is Shape.RETRY:
            retries = chance.randint(1, 2)
        elif shape is not Shape.PLAIN and chance.random() < 0.05:
            retries = 1
        return Step(work, tuple(chance.uniform(0, 1) for _ in range(retries)))

    jobs: list[Job] = []
    left = tasks
    while left:
        [shape] = chance.choices(list(_SHARES), list(_SHARES.values()))
        size = sizes.get(shape, 1)
        if size > left:
            shape, size = Shape.PLAIN, left
        countdown = chance.uniform(0.1, LONGEST_COUNTDOWN) if shape is Shape.ETA else None
        jobs.append(Job(len(jobs), shape, [draw_step(shape) for _ in range(size)], countdown))
        left -= size
    return jobs
