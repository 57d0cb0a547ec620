"""Running one task, inside a pool process."""

import logging
import os
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from msgspec import structs

from celery_wire.client.app import App
from celery_wire.client.request import Request
from celery_wire.client.task import Replaced, RetryRequested
from celery_wire.errors import CeleryWireError, EncodeError, Ignore, Reject, Retry
from celery_wire.protocol import encoding, results
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief
from celery_wire.worker.endings import FAILURE_HEADER, Endings, Outcome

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
        registered = self._app.tasks[task.name]
        try:
            try:
                with registered.app.running(request), interruptible():
                    value = registered.run_with_autoretry(_arguments(delivery, task), task.kwargs)
            except Replaced as replaced:
                signature = replaced.signature.__json__()
                return Outcome("ignored", self._endings.replaced(task, signature, time.time()))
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
        sends = tuple(s for s in effects.sends if not self._call_in_place(s, request, error, trace))
        kind: Any = "rejected" if isinstance(error, Reject) else "failed"
        return Outcome(kind, structs.replace(effects, sends=sends), brief(error), trace)

    def _call_in_place(
        self, send: Send, request: Request, error: BaseException, trace: str
    ) -> bool:
        """As Celery does for an errback that takes the exception, which no message can carry."""
        if FAILURE_HEADER not in send.message.headers:
            return False
        errback = self._app.read(Delivery(send.message, ""))
        try:
            self._app.tasks[errback.name](
                request, error, trace, *errback.args[1:], **errback.kwargs
            )
        except (Exception, SystemExit):
            logger.exception("Errback %s failed", errback.name)
        return True

    def _store_started(self, task: TaskMessage) -> None:
        where = {"pid": os.getpid(), "hostname": self._hostname}
        try:
            if records := self._endings.records(task, results.STARTED, where, time.time()):
                self._app.require_backend().store(records)
        except CeleryWireError as error:
            logger.warning("Could not store STARTED: %s", error)


def _arguments(delivery: Delivery, task: TaskMessage) -> list[Any]:
    """An errback that takes the exception comes by message when its task had no process."""
    if not (failure := delivery.message.headers.get(FAILURE_HEADER)):
        return task.args
    exception, trace = encoding.loads(failure.encode(), "json", encoding.Limits())
    failed = TaskMessage(id=task.args[0], name="", root_id=task.root_id)
    return [Request(failed), read_exception(exception), trace, *task.args[1:]]
