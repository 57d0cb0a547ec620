"""Each measurement. They add samples to a table of (measure, library) to values."""

import time
from collections import defaultdict
from contextlib import closing

from benchmarks.speed.rig import cpu_seconds, family, fresh_rig
from benchmarks.speed.traffic import AmqpCounter, RedisCounter
from celery_conform.servers import Server

LIBRARIES = ("reference", "celery", "dramatiq", "taskiq")
_IDLE_SECONDS = 10


class Bench:
    def __init__(self, server: Server, store: Server, tasks: int) -> None:
        self._server = server
        self._store = store
        self._tasks = tasks
        self.samples: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def one_round(self, number: int) -> None:
        """Every comparison once. Each round starts with another library."""
        turn = number % len(LIBRARIES)
        order = LIBRARIES[turn:] + LIBRARIES[:turn]
        pair = ("reference", "celery")[:: -1 if number % 2 else 1]
        for library in order:
            self._drain(library)
        for measure in (self._drain_with_results, self._sending, self._latency):
            for library in pair:
                measure(library)

    def once(self) -> None:
        """The slow ones."""
        for library in ("reference", "celery"):
            self._other_workload("10 ms tasks (tasks/s)", library, 600, seconds=0.01)
            self._other_workload("1 MB argument (tasks/s)", library, 200, size=10**6)
        with fresh_rig(self._server) as rig:
            rig.produce("celery", "send", self._tasks // 2)
            rate = rig.drain("celery_app", self._tasks // 2).rate
        self._add("Draining an unchanged Celery app (tasks/s)", "reference", rate)
        for backlog in (20_000, 200_000):
            with fresh_rig(self._server) as rig:
                rig.produce("reference", "send_batch", backlog)
                drain = rig.drain("reference", backlog)
            self._add(f"Backlog of {backlog:,} (tasks/s)", "reference", drain.rate)
            self._add(f"Backlog of {backlog:,} (MiB)", "reference", drain.memory_mib)
        self._traffic()

    def _add(self, measure: str, library: str, value: float) -> None:
        self.samples[measure][library].append(value)

    def _drain(self, library: str) -> None:
        producer = "celery" if library == "reference" else library
        with fresh_rig(self._server) as rig:
            sent = rig.produce(producer, "send", self._tasks)
            drain = rig.drain(library, self._tasks)
        self._add("Draining (tasks/s)", library, drain.rate)
        self._add("Start to first task (s)", library, drain.start_seconds)
        self._add("Memory (MiB)", library, drain.memory_mib)
        self._add("Broker CPU (µs/task)", library, drain.broker_microseconds)
        if producer != "celery":
            self._add("Sending one at a time (tasks/s)", library, sent)

    def _drain_with_results(self, library: str) -> None:
        with fresh_rig(self._server, self._store) as rig:
            # A producer with a backend would subscribe to every result, and then leave.
            backend, rig.environment["BENCH_BACKEND"] = rig.environment["BENCH_BACKEND"], ""
            rig.produce("celery", "send", self._tasks // 2)
            rig.environment["BENCH_BACKEND"] = backend
            rate = rig.drain(library, self._tasks // 2).rate
        self._add("Draining with results and events (tasks/s)", library, rate)

    def _sending(self, library: str) -> None:
        count = self._tasks // 2
        with fresh_rig(self._server) as rig:
            in_bulk = "send_batch" if library == "reference" else "send_group"
            self._add("Sending in bulk (tasks/s)", library, rig.produce(library, in_bulk, count))
            if library == "reference":
                self._add(
                    "Sending a group (tasks/s)", library, rig.produce(library, "send_group", count)
                )
        with fresh_rig(self._server) as rig:
            rig.environment["BENCH_CONFIRMS"] = "1"
            self._add(
                "Sending one at a time (tasks/s)", library, rig.produce(library, "send", count // 2)
            )

    def _latency(self, library: str) -> None:
        with fresh_rig(self._server, self._store) as rig, rig.worker(library):
            median, slowest = rig.produce(library, "round_trips", 300)
        self._add("Send to result, p50 (ms)", library, median)
        self._add("Send to result, p99 (ms)", library, slowest)

    def _other_workload(self, measure: str, library: str, count: int, **workload: float) -> None:
        with fresh_rig(self._server) as rig:
            rig.produce("celery", "send", count, **workload)
            self._add(measure, library, rig.drain(library, count).rate)

    def _traffic(self) -> None:
        counter_class = RedisCounter if self._server.name == "redis" else AmqpCounter
        with fresh_rig(self._server) as rig, closing(counter_class(rig.url)) as counter:
            rig.produce("reference", "send_batch", self._tasks)
            rig.environment["BENCH_BROKER"] = counter.url
            before = counter.commands
            with rig.worker("reference") as (worker, _):
                rig.wait_for_tasks(self._tasks)
                self._add(
                    "Broker commands a task", "reference", (counter.commands - before) / self._tasks
                )
                time.sleep(1)  # Until it has settled down to idling.
                processes, broker = family(worker), [rig.broker_process()]
                before, own, brokers = counter.commands, cpu_seconds(processes), cpu_seconds(broker)
                time.sleep(_IDLE_SECONDS)
                idle = {
                    "Idle: worker's CPU (% of a core)": 100 * (cpu_seconds(processes) - own),
                    "Idle: broker's CPU (% of a core)": 100 * (cpu_seconds(broker) - brokers),
                    "Idle: broker commands a second": counter.commands - before,
                }
        for measure, total in idle.items():
            self._add(measure, "reference", total / _IDLE_SECONDS)
