"""`/metrics`. A figure that is not known has no sample, so that nothing takes it for zero."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from celery_wire.dashboard.snapshot import Snapshot
from celery_wire.protocol.text import printable

_OF_QUEUES = {
    "ready": "Tasks that wait on the broker for a worker.",
    "running": "Tasks that workers are running.",
    "held": "Tasks that a worker, alive or not, has claimed.",
    "parked": "Tasks that wait on the broker for an ETA or a rate limit.",
    "failed": "Failed tasks that are kept.",
    "quarantined": "Messages in quarantine.",
    "oldest_seconds": "How long the oldest ready task has waited.",
    "paused": "1 if the queue is paused.",
}


class SnapshotMetrics(Collector):
    """The gauges of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        snapshot = self._snapshot
        is_up = None if snapshot.status == "connecting" else int(snapshot.status == "up")
        yield GaugeMetricFamily("celery_wire_broker_up", "1 if the broker answers.", is_up)
        yield GaugeMetricFamily("celery_wire_workers", "Workers online.", snapshot.worker_count)
        for name, meaning in _OF_QUEUES.items():
            family = GaugeMetricFamily(f"celery_wire_queue_{name}", meaning, labels=["queue"])
            for row in snapshot.queues:
                if (value := getattr(row, name)) is not None:
                    family.add_metric([printable(row.queue)], value)
            yield family
