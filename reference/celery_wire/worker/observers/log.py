"""The worker's log of what happens to tasks."""

import logging

from msgspec import structs

from celery_wire.protocol.text import printable, shorten
from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Disposition
from celery_wire.worker.core.state import Claim

logger = logging.getLogger("celery_wire.worker")

_LINES: dict[type[reports.Report], tuple[int, str]] = {
    reports.Received: (logging.INFO, "received"),
    reports.Started: (logging.DEBUG, "started"),
    reports.SoftLimitPassed: (logging.WARNING, "has passed its soft time limit"),
    reports.Succeeded: (logging.INFO, "succeeded in %(runtime).3f s"),
    reports.Retried: (logging.INFO, "will be retried: %(exception)s"),
    reports.Failed: (logging.ERROR, "failed: %(exception)s"),
    reports.Rejected: (logging.WARNING, "rejected its message (requeue: %(requeue)s)"),
    reports.Revoked: (logging.WARNING, "revoked (expired: %(expired)s, signal: %(signum)s)"),
    reports.Interrupted: (logging.WARNING, "will run again: its process %(cause)s"),
}


def log_report(report: reports.Report, claim: Claim) -> None:
    if type(report) is reports.Settled:
        if report.disposition is Disposition.QUARANTINE:
            reason = printable(shorten(claim.reason, 500))
            logger.error("Quarantined a message of queue %s: %s", claim.delivery.queue, reason)
        return
    level, line = _LINES[type(report)]
    if logger.isEnabledFor(level):
        fields = {"task": str(claim), **structs.asdict(report)}
        extra = {"task_id": claim.task.id, "task_name": claim.task.name}
        if isinstance(report, reports.Failed) and report.traceback:
            line, extra["traceback"] = f"{line}\n%(traceback)s", report.traceback
        # A value can be a secret. Handlers such as Sentry's also record a line's fields.
        if isinstance(report, reports.Succeeded) and logger.isEnabledFor(logging.DEBUG):
            line += ": %(result)s"
        else:
            fields.pop("result", None)
        logger.log(level, f"Task %(task)s {line}", fields, extra=extra)
