"""Celery's logging: its set-up, and the records that its main process would write."""

import logging
import sys
from pathlib import Path
from typing import Any

from celery import _state, signals
from celery.app import trace
from celery.app.log import Logging

from celery_wire.compat.celery.outcomes import their_error
from celery_wire.errors import NotRegistered, TimeLimitExceeded
from celery_wire.protocol.text import printable, shorten
from celery_wire.worker.core import reports
from celery_wire.worker.core.state import Claim
from celery_wire.worker.observers.log import log_report
from celery_wire.worker.observers.log_stream import StderrHandler

_strategy = logging.getLogger("celery.worker.strategy")
_request = logging.getLogger("celery.worker.request")
_consumer = logging.getLogger("celery.worker.consumer.consumer")
# Celery's tracer logs these, in the task's process.
_LOGGED_BY_TRACER = (reports.Succeeded, reports.Retried, reports.Rejected, reports.Failed)


def prepare(formatter: logging.Formatter | None) -> None:
    """Call it before Celery sets logging up. `formatter` replaces Celery's formats."""
    plain = Logging._detect_handler

    def detect_handler(self: Any, logfile: Any = None) -> Any:
        if logfile is None:
            return StderrHandler(sys.__stderr__)
        if isinstance(logfile, str):
            Path(logfile).parent.mkdir(parents=True, exist_ok=True)
        return plain(self, logfile)

    def use_formatter(logger: logging.Logger, **_: Any) -> None:
        for handler in logger.handlers:
            handler.setFormatter(formatter)
            handler.addFilter(_name_the_task)

    Logging._detect_handler = detect_handler
    if formatter:
        signals.after_setup_logger.connect(use_formatter, weak=False)
        signals.after_setup_task_logger.connect(use_formatter, weak=False)


def adopt_our_loggers() -> None:
    """Call it afterwards. Our records then go wherever the app sends Celery's."""
    logging.getLogger("celery_wire").parent = logging.getLogger("celery")
    for name, each in logging.root.manager.loggerDict.items():
        if name.startswith("celery_wire") and isinstance(each, logging.Logger):
            each.disabled = False
    logging.root.setLevel(logging.root.level)  # This clears each logger's cache of levels.


def set_up_for_beat(celery: Any, level: str, logfile: str | None, no_color: bool) -> None:
    conf = celery.conf
    redirection = conf.worker_redirect_stdouts, conf.worker_redirect_stdouts_level
    celery.log.setup(level.upper(), logfile, *redirection, colorize=False if no_color else None)
    adopt_our_loggers()


def log_as_celery(report: reports.Report, claim: Claim) -> None:
    kind, task, error = type(report), claim.task, claim.error
    if kind is reports.Received:
        if _strategy.isEnabledFor(logging.INFO):
            name, task_id = _named(claim)
            shown = {"args": task.argsrepr, "kwargs": task.kwargsrepr, "eta": task.eta}
            data = {"id": task_id, "name": name, **shown}
            _strategy.info(trace.LOG_RECEIVED, data, extra={"data": data})
    elif kind is reports.SoftLimitPassed:
        limit = f"{claim.soft_time_limit:g}"
        _request.warning("Soft time limit (%ss) exceeded for %s[%s]", limit, *_named(claim))
    elif kind is reports.Revoked:
        _request.info("Discarding revoked task: %s[%s]", *_named(claim))
    elif kind is reports.Failed and isinstance(error, NotRegistered):
        _consumer.error("Received unregistered task of type %r.", shorten(task.name))
    elif kind is reports.Failed and error:
        if isinstance(error, TimeLimitExceeded):
            limit = f"{claim.time_limit:g}"
            _request.error("Hard time limit (%ss) exceeded for %s[%s]", limit, *_named(claim))
        theirs = their_error(error)
        _request.error("Task handler raised error: %r", theirs, exc_info=theirs)
    elif kind not in _LOGGED_BY_TRACER:
        log_report(report, claim)


def _named(claim: Claim) -> tuple[str, str]:
    task = claim.task
    return printable(shorten(task.shadow or task.name)), printable(shorten(task.id))


def _name_the_task(record: logging.LogRecord) -> bool:
    if task := _state.get_current_task():
        record.task_name, record.task_id = task.name, task.request.id
    return True
