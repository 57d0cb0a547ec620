"""Running one task of a native app, inside a pool process."""

import logging
import os
import time
import traceback
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from msgspec import structs

from celery_wire.client.app import App
from celery_wire.client.attempt import (
    Interruptible,
    Replaced,
    RetryRequested,
    around,
    attempt,
    attempt_async,
    report,
)
from celery_wire.client.request import Request
from celery_wire.client.send_hooks import with_hooks_headers_or_without
from celery_wire.errors import (
    CeleryWireError,
    EncodeError,
    Ignore,
    Reject,
    Retry,
    SoftTimeLimitExceeded,
)
from celery_wire.protocol import encoding, results
from celery_wire.protocol.headers import FAILURE_HEADER
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief, shorten_middle
from celery_wire.protocol.workflows.outcomes import BAD_SIGNATURE, Outcome, Outcomes

logger = logging.getLogger(__name__)

# Characters of a traceback for the log and the events. A full batch of events is then under 16 MiB.
_LONGEST_TRACEBACK = 2**16


class NativeExecutor:
    """The Executor interface for our own apps. It also works out the effects of each outcome."""

    soft_limit_error: type[Exception] = SoftTimeLimitExceeded
    decoder = staticmethod(encoding.decode)

    def __init__(self, app: App, outcomes: Outcomes, hostname: str) -> None:
        self._app = app
        self._outcomes = outcomes
        self._hostname = hostname

    def process_started(self, index: int) -> None:
        self._app.process_index = index
        self._app.on_process_start.notify()

    def process_ending(self) -> None:
        self._app.on_process_stop.notify()

    def run(self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible) -> Outcome:
        request, started = self._begin(delivery, task), time.perf_counter()
        own = self._app.tasks[task.name]
        with own.app.running(request), self._around(request) as raised:
            try:
                value = attempt(self._app, own, request, interruptible)
            except BaseException as error:  # Even sys.exit() ends only the task.
                raised.append(error)
                return self._with_headers(self._outcome_of(error, request))
            runtime = time.perf_counter() - started
            return self._with_headers(self._succeeded(request, value, runtime))

    async def run_async(
        self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible
    ) -> Outcome:
        request, started = self._begin(delivery, task), time.perf_counter()
        own = self._app.tasks[task.name]
        with own.app.running(request), self._around(request) as raised:
            try:
                value = await attempt_async(self._app, own, request, interruptible)
            except BaseException as error:
                raised.append(error)
                return self._with_headers(self._outcome_of(error, request))
            runtime = time.perf_counter() - started
            return self._with_headers(self._succeeded(request, value, runtime))

    def _begin(self, delivery: Delivery, task: TaskMessage) -> Request:
        if self._outcomes.policies[task.name].track_started:
            self._store_started(task)
        return Request(task, delivery, self._hostname)

    def _around(self, request: Request) -> AbstractContextManager[list[BaseException]]:
        return around(self._app, request) if self._app.around_task.functions else nullcontext([])

    def _with_headers(self, outcome: Outcome) -> Outcome:
        if not (outcome.effects.sends and self._app.before_send.functions):
            return outcome
        sends = tuple(with_hooks_headers_or_without(self._app, s) for s in outcome.effects.sends)
        return structs.replace(outcome, effects=structs.replace(outcome.effects, sends=sends))

    def _report(self, request: Request, state: str, value: Any) -> None:
        report(self._app, self._app.tasks[request.task], request, state, value)

    def _succeeded(self, request: Request, value: Any, runtime: float) -> Outcome:
        try:
            effects = self._outcomes.succeeded(
                request.message, value, time.time(), request.children
            )
        except EncodeError as error:
            cause = EncodeError(f"the value that {request.task} returned cannot be used: {error}")
            return self._outcome_of(cause, request)
        except BAD_SIGNATURE as error:
            return self._outcome_of(error, request)
        self._report(request, results.SUCCESS, value)
        return Outcome("succeeded", effects, brief(value), runtime=runtime)

    def _outcome_of(self, error: BaseException, request: Request) -> Outcome:
        task, now = request.message, time.time()
        trace = "".join(traceback.format_exception(error)).encode(errors="replace").decode()
        shown = shorten_middle(trace, _LONGEST_TRACEBACK)
        if isinstance(error, Replaced):
            try:
                return Outcome(
                    "ignored", self._outcomes.replaced(task, error.signature.__json__(), now)
                )
            except BAD_SIGNATURE as fault:
                return self._outcome_of(fault, request)
        if isinstance(error, Ignore):
            return Outcome("ignored")
        if isinstance(error, Reject) and error.requeue:
            return Outcome("requeued")
        if isinstance(error, RetryRequested):
            cause = error.exc or Retry(*error.args)
            effects = self._outcomes.retried(task, cause, now, trace, error.send)
            self._report(request, results.RETRY, cause)
            return Outcome("retried", effects, brief(cause), shown)
        effects = self._outcomes.failed(task, error, now, trace, request.children)
        sends = tuple(s for s in effects.sends if not self._call_in_place(s, request, error, trace))
        self._report(request, results.FAILURE, error)
        kind: Any = "rejected" if isinstance(error, Reject) else "failed"
        return Outcome(kind, structs.replace(effects, sends=sends), brief(error), shown)

    def _call_in_place(
        self, send: Send, request: Request, error: BaseException, trace: str
    ) -> bool:
        """As Celery does for an errback that takes the exception, which no message can carry."""
        if FAILURE_HEADER not in send.message.headers:
            return False
        errback = self._app.read(Delivery(send.message, ""))
        if self._outcomes.policies[errback.name].is_async:
            return False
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
            if records := self._outcomes.records(task, results.STARTED, where, time.time()):
                self._app.require_backend().store(records)
        except CeleryWireError as error:
            logger.warning("Could not store STARTED: %s", error)
