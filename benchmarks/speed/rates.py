"""Two ways to time a worker on a backlog: to its end, or for a limited time."""

import time
from dataclasses import dataclass

from benchmarks.speed.namespace import Namespace, Worker
from benchmarks.speed.usage import cpu_seconds, memory_mib, process_tree, server_process
from celery_conform.servers import Server


@dataclass(frozen=True)
class Drain:
    """What was measured while a worker emptied a queue."""

    rate: float
    start_seconds: float
    memory_mib: float
    broker_microseconds: float


def drain(server: Server, namespace: Namespace, kind: str, count: int, *options: str) -> Drain:
    """The clock runs from the first task done to the last."""
    broker = [server_process(server)]
    with namespace.worker(kind, *options) as worker:
        first = worker.wait_for_tasks(1)
        tasks, broker_seconds = count - worker.tasks_done, cpu_seconds(broker)
        worker.wait_for_tasks(count * 9 // 10)
        memory = memory_mib(process_tree(worker.process))
        last = worker.wait_for_tasks(count)
        broker_seconds = cpu_seconds(broker) - broker_seconds
    return Drain(
        tasks / (last - first), first - worker.started, memory, broker_seconds / tasks * 1e6
    )


def rate_from_now(worker: Worker, count: int, seconds: float) -> float:
    """Tasks a second, until `count` are done in all or `seconds` have passed."""
    began, done = time.perf_counter(), worker.tasks_done
    worker.finishes(count, within=seconds)
    return (worker.tasks_done - done) / (time.perf_counter() - began)
