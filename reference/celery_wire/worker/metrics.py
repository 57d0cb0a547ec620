"""What a worker counts for Prometheus.

The counts are plain numbers, which become metrics only when they are asked for. The library's own
counters and histograms take a lock each time, which quick tasks would pay for.
"""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Disposition
from celery_wire.worker.core.state import Claim
from celery_wire.worker.target import Target

_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
_OUTCOMES: dict[type[reports.Report], str] = {
    reports.Succeeded: "succeeded",
    reports.Failed: "failed",
    reports.Retried: "retried",
    reports.Revoked: "revoked",
}
# Any producer can make up names, so those that the app does not have all count under this one.
_UNKNOWN = "(unknown)"


class _Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds


Labels = tuple[str, ...]


class Metrics(Collector):
    """It observes tasks, and reads the rest from the worker when it is collected."""

    def __init__(self, worker: Target, is_ready: Callable[[], bool]) -> None:
        self._worker = worker
        self._is_ready = is_ready
        self._policies = worker.core.policies
        self._outcomes: defaultdict[Labels, int] = defaultdict(int)
        self._redeliveries: Counter[Labels] = Counter()
        self._quarantined: Counter[Labels] = Counter()
        self._run_times: defaultdict[Labels, _Histogram] = defaultdict(_Histogram)
        self._waits: defaultdict[Labels, _Histogram] = defaultdict(_Histogram)
        self._lateness: defaultdict[Labels, _Histogram] = defaultdict(_Histogram)

    def observe(self, report: reports.Report, claim: Claim) -> None:
        if type(report) is reports.Settled:
            if report.disposition is Disposition.QUARANTINE:
                self._quarantined[claim.delivery.queue,] += 1
        elif type(report) is reports.Started:
            self._started(claim)
        elif outcome := _OUTCOMES.get(type(report)):
            name, queue = claim.task.name, claim.delivery.queue
            name = name if name in self._policies else _UNKNOWN
            self._outcomes[name, queue, outcome] += 1
            if claim.started_at:
                measured = claim.outcome.runtime if claim.outcome else 0
                self._run_times[name, queue].add(measured or max(time.time() - claim.started_at, 0))

    def _started(self, claim: Claim) -> None:
        task, queue, now = claim.task, (claim.delivery.queue,), claim.started_at or 0
        if claim.delivery.redelivered or claim.process_deaths:
            self._redeliveries[queue] += 1
        if task.eta:
            self._lateness[queue].add(max(now - (task.waits_since or 0), 0))
        elif task.sent_at:
            self._waits[queue].add(now - task.sent_at if now > task.sent_at else 0)

    def collect(self) -> Iterator[Metric]:
        worker, queue, task = self._worker, ("queue",), ("task", "queue")
        queues = [each.name for each in worker.connection.queues]
        # A series that starts at its first count would hide that count from `rate`.
        zeros: dict[Labels, int] = {(name,): 0 for name in queues}
        outcomes = {(*key[:2], each): 0 for key in self._outcomes for each in _OUTCOMES.values()}
        yield _counter(
            "tasks", "Tasks that have ended.", (*task, "outcome"), outcomes | self._outcomes
        )
        yield _histogram("task_run_seconds", "How long tasks ran.", task, self._run_times)
        yield _histogram("queue_wait_seconds", "From sending to start.", queue, self._waits)
        yield _histogram("eta_lateness_seconds", "From the ETA to start.", queue, self._lateness)
        yield _counter(
            "redeliveries", "Starts after a crash or a restore.", queue, zeros | self._redeliveries
        )
        yield _counter("quarantined", "Messages quarantined.", queue, zeros | self._quarantined)
        yield _counter("reconnects", "Connections lost.", (), {(): worker.connection.losses})
        yield _counter(
            "failures_not_kept", "Failed tasks not kept.", (), {(): worker.failures.dropped}
        )
        pools = [pool for pool in worker.pools.all if pool.size]
        sizes: dict[Labels, int] = {(pool.kind.name,): pool.size for pool in pools}
        busy: dict[Labels, int] = {(pool.kind.name,): pool.busy for pool in pools}
        yield _gauge("pool_size", "Tasks that can run at once.", ("pool",), sizes)
        yield _gauge("pool_busy", "Tasks that are running.", ("pool",), busy)
        yield _gauge("prefetched", "Held and not started.", (), {(): len(worker.core.unstarted)})
        yield _gauge("ready", "1 while /ready passes.", (), {(): self._is_ready()})


def _counter(name: str, text: str, labels: Labels, values: Mapping[Labels, int]) -> Metric:
    family = CounterMetricFamily(f"celery_wire_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _gauge(name: str, text: str, labels: Labels, values: Mapping[Labels, int]) -> Metric:
    family = GaugeMetricFamily(f"celery_wire_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _histogram(name: str, text: str, labels: Labels, values: Mapping[Labels, _Histogram]) -> Metric:
    family = HistogramMetricFamily(f"celery_wire_{name}", text, labels=labels)
    bounds = [*(str(float(bound)) for bound in _BOUNDS), "+Inf"]
    for key, histogram in values.items():
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric(key, buckets, histogram.total)
    return family
