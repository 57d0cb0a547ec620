"""Every measure, by the name that `--only` takes."""

from collections.abc import Callable
from functools import partial

from benchmarks.speed.measures import crash, distance, draining, idle, sending
from benchmarks.speed.round import Round

Measure = Callable[[Round], None]

EACH_ROUND: dict[str, Measure] = {
    "draining": draining.empty_tasks,
    "acks-late": draining.with_acks_late,
    "results": draining.with_results,
    "metrics": draining.with_metrics,
    "sending": sending.rates,
    "coroutines": sending.from_coroutines,
    "latency": sending.latency,
    "tasks-2ms": partial(distance.tasks, milliseconds=2),
    "chains-2ms": partial(distance.chains, milliseconds=2),
    "chords-2ms": partial(distance.chords, milliseconds=2),
}
# These take long, or vary little.
ONCE: dict[str, Measure] = {
    "tasks-20ms": partial(distance.tasks, milliseconds=20),
    "chains-20ms": partial(distance.chains, milliseconds=20),
    "chords-20ms": partial(distance.chords, milliseconds=20),
    "crash": crash.before_and_after,
    "slow-tasks": draining.slow_tasks,
    "large-arguments": draining.large_arguments,
    "backlogs": draining.backlogs,
    "waiters": sending.idle_waiters,
    "idle": idle.one_queue,
    "idle-queues": idle.many_queues,
}
MEASURES = EACH_ROUND | ONCE
