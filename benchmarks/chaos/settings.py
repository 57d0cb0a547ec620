"""Every setting that differs from its library's default, and why."""

from typing import Any

from benchmarks.backlog import QUEUE
from benchmarks.chaos.apps import AppKind
from benchmarks.chaos.plan import Cell, FaultKind, WorkerKind

# By default Celery restores a dead worker's tasks after an hour, long after a run has ended.
_QUICK_RESTORING = {
    "visibility_timeout": 30,
    "unacked_restore_interval": 2,
    "unacked_restore_throttle": 1,
    "unacked_mutex_expire": 5,
}
_CONFIRMS = {"broker_transport_options": {"confirm_publish": True}}


def of_worker(cell: Cell) -> dict[str, Any]:
    if cell.broker == "redis":
        is_celery = cell.worker is WorkerKind.CELERY
        return {"broker_transport_options": _QUICK_RESTORING} if is_celery else {}
    if FaultKind.FAILOVER not in cell.faults:
        return {}
    # A classic queue would be lost with its node.
    if cell.app is AppKind.NATIVE:
        return {"task_queues": [{"name": QUEUE, "type": "quorum"}]}
    return {"task_default_queue_type": "quorum", **_CONFIRMS}


def of_producer(cell: Cell) -> dict[str, Any]:
    if cell.app is AppKind.NATIVE:
        return of_worker(cell)
    # A send that returns must mean that the broker has the task, and has it once.
    return of_worker(cell) | _CONFIRMS | {"task_publish_retry": False}
