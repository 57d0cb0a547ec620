"""What a worker with two processes costs, itself and its broker, once its queues are empty."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from benchmarks.backlog import QUEUE
from benchmarks.speed.namespace import Worker, empty_namespace
from benchmarks.speed.round import Round
from benchmarks.speed.traffic import AmqpCounter, RedisCounter
from benchmarks.speed.usage import cpu_seconds, memory_mib, process_tree, server_process

_SETTLING_SECONDS = 2
_IDLE_SECONDS = 10
_MANY_QUEUES = 500
_MANY_QUEUES_SECONDS = 5


def one_queue(this: Round) -> None:
    """The worker first drains the usual backlog, which gives the commands for each task."""
    for library in this.in_turn("reference", "celery"):
        with _drained(this, library, this.tasks) as (worker, counter, commands):
            this.add("Broker commands a task", library, commands / this.tasks)
            time.sleep(_SETTLING_SECONDS)
            processes, broker = process_tree(worker.process), [server_process(this.broker)]
            before, own, brokers = counter.commands, cpu_seconds(processes), cpu_seconds(broker)
            time.sleep(_IDLE_SECONDS)
            totals = {
                "Idle: worker's CPU (% of a core)": 100 * (cpu_seconds(processes) - own),
                "Idle: broker's CPU (% of a core)": 100 * (cpu_seconds(broker) - brokers),
                "Idle: broker commands a second": counter.commands - before,
            }
            this.add("Idle: memory (MiB)", library, memory_mib(processes))
        for row, total in totals.items():
            this.add(row, library, total / _IDLE_SECONDS)


def many_queues(this: Round) -> None:
    """The worker first runs two tasks from the last of its queues, to show that it listens."""
    queues = [*(f"queue-{number}" for number in range(1, _MANY_QUEUES)), QUEUE]
    for library in this.in_turn("reference", "celery"):
        with _drained(this, library, 2, "-Q", ",".join(queues)) as (_, counter, _):
            time.sleep(_SETTLING_SECONDS)
            before = counter.commands
            time.sleep(_MANY_QUEUES_SECONDS)
            rate = (counter.commands - before) / _MANY_QUEUES_SECONDS
        this.add(f"Idle: broker commands a second, {_MANY_QUEUES} queues", library, rate)


@contextmanager
def _drained(
    this: Round, library: str, count: int, *options: str
) -> Iterator[tuple[Worker, AmqpCounter | RedisCounter, int]]:
    """A worker that has run `count` tasks, the counter of its commands, and how many it took."""
    with empty_namespace(this.broker) as namespace:
        namespace.produce("reference", "send_batch", count)
        url = namespace.broker
        counter = RedisCounter(url) if this.broker.name == "redis" else AmqpCounter(url)
        before = counter.commands
        counted = replace(namespace, broker=counter.url)
        with closing(counter), counted.worker(library, *options) as worker:
            worker.wait_for_tasks(count)
            yield worker, counter, counter.commands - before
