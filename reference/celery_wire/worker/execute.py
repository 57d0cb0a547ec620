"""Running one task, inside a pool process."""

import logging
import os
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager

from celery_wire.client.app import App
from celery_wire.client.request import Request
from celery_wire.client.task import RetryRequested
from celery_wire.errors import CeleryWireError, EncodeError, Ignore, Reject, Retry
from celery_wire.protocol import results
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief
from celery_wire.worker.endings import Endings, Outcome

logger = logging.getLogger(__name__)

# Marks the stretch in which a signal may raise an exception into the task.
Interruptible = Callable[[], AbstractContextManager[None]]


class Executor:
    def __init__(self, app: App, endings: Endings, hostname: str) -> None:
        self._app = app
        self._endings = endings
        self._hostname = hostname

    def __call__(self, delivery: Delivery, interruptible: Interruptible) -> Outcome:
        # Decoding again is cheaper than sending decoded arguments through the pipe.
        task = self._app.read(delivery)
        request = Request(task, delivery, self._hostname)
        if self._endings.policies[task.name].track_started:
            self._store_started(task)
        started = time.perf_counter()
        try:
            registered = self._app.tasks[task.name]
            with registered.app.running(request), interruptible():
                value = registered.run_with_autoretry(task.args, task.kwargs)
            runtime = time.perf_counter() - started
            try:
                effects = self._endings.succeeded(task, value, time.time(), request.children)
            except EncodeError as error:
                raise EncodeError(f"the value that {task.name} returned {error}") from None
            return Outcome("succeeded", effects, brief(value), runtime=runtime)
        except BaseException as error:  # Even sys.exit() ends only the task.
            return self._outcome_of(error, request)

    def _outcome_of(self, error: BaseException, request: Request) -> Outcome:
        task, now = request.message, time.time()
        trace = "".join(traceback.format_exception(error)).encode(errors="replace").decode()
        if isinstance(error, Ignore):
            return Outcome("ignored")
        if isinstance(error, Reject) and error.requeue:
            return Outcome("requeued")
        if isinstance(error, RetryRequested):
            cause = error.exc or Retry(*error.args)
            effects = self._endings.retried(task, cause, now, trace, error.send)
            return Outcome("retried", effects, brief(cause), trace)
        effects = self._endings.failed(task, error, now, trace, request.children)
        return Outcome(
            "rejected" if isinstance(error, Reject) else "failed", effects, brief(error), trace
        )

    def _store_started(self, task: TaskMessage) -> None:
        where = {"pid": os.getpid(), "hostname": self._hostname}
        try:
            if records := self._endings.records(task, results.STARTED, where, time.time()):
                self._app.require_backend().store(records)
        except CeleryWireError as error:
            logger.warning("Could not store STARTED: %s", error)
