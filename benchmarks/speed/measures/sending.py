"""How fast a producer sends tasks, and how soon it has a result."""

from dataclasses import replace

from benchmarks.speed.namespace import empty_namespace
from benchmarks.speed.round import Round


def rates(this: Round) -> None:
    count = this.tasks // 2
    for library in this.in_turn("reference", "celery"):
        with empty_namespace(this.broker) as namespace:
            rate = replace(namespace, confirms=True).produce(library, "send", count // 2)
            this.add("Sending one at a time (tasks/s)", library, rate)
        with empty_namespace(this.broker) as namespace:
            in_bulk = "send_batch" if library == "reference" else "send_group"
            rate = namespace.produce(library, in_bulk, count)
            this.add("Sending in bulk (tasks/s)", library, rate)
            if library == "reference":
                rate = namespace.produce(library, "send_group", count)
                this.add("Sending a group (tasks/s)", library, rate)


def from_coroutines(this: Round) -> None:
    for library in this.in_turn("reference", "taskiq"):
        with empty_namespace(this.broker) as namespace:
            rate = namespace.produce(library, "send_from_coroutines", this.tasks // 2)
        this.add("Sending from 100 coroutines (tasks/s)", library, rate)


def idle_waiters(this: Round) -> None:
    with empty_namespace(this.broker, this.backend) as namespace:
        share = namespace.produce("reference", "wait_idly", 10_000)
    this.add("10,000 coroutines that wait for results (% of a core)", "reference", 100 * share)


def latency(this: Round) -> None:
    for library in this.in_turn("reference", "celery"):
        with empty_namespace(this.broker, this.backend) as namespace:
            with_events = replace(namespace, events=True)
            with with_events.worker(library):
                median, slowest = with_events.produce(library, "round_trips", 300)
        this.add("Send to result, p50 (ms)", library, median)
        this.add("Send to result, p99 (ms)", library, slowest)
