"""Telling people what happens to tasks."""

import logging

from celery_wire.worker.core.actions import Report

logger = logging.getLogger("celery_wire.worker")

_LINES = {
    "received": (logging.INFO, "Task %(job)s received"),
    "started": (logging.DEBUG, "Task %(job)s started"),
    "succeeded": (logging.INFO, "Task %(job)s succeeded in %(runtime).3f s: %(result)s"),
    "retried": (logging.INFO, "Task %(job)s will be retried: %(exception)s"),
    "failed": (logging.ERROR, "Task %(job)s failed: %(exception)s"),
    "rejected": (logging.WARNING, "Task %(job)s rejected its message (requeue: %(requeue)s)"),
    "revoked": (logging.WARNING, "Task %(job)s revoked (expired: %(expired)s, signal: %(signum)s)"),
    "interrupted": (logging.WARNING, "Task %(job)s will run again: its process %(cause)s"),
}


def log_report(report: Report) -> None:
    level, line = _LINES[report.kind]
    if logger.isEnabledFor(level):
        if report.kind == "failed" and report.fields["traceback"]:
            line += "\n%(traceback)s"
        task = report.job.task
        extra = {"task_id": task.id, "task_name": task.name}
        logger.log(level, line, {"job": report.job, **report.fields}, extra=extra)
