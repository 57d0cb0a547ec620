"""Celery's tracer in the pool, and Celery's ways of ending a task that has no process."""

import logging
import multiprocessing.util
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn

from billiard import exceptions as billiard_errors
from billiard.einfo import ExceptionInfo
from celery import _state, exceptions, signals, states
from celery.app.task import Context
from celery.app.trace import build_tracer, task_has_custom
from kombu import exceptions as kombu_errors

from celery_wire.client.app import App
from celery_wire.client.request import Request, describe_delivery
from celery_wire.compat.celery.backend import reachable
from celery_wire.errors import TimeLimitExceeded
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage, protocol_2
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcome, Outcomes
from celery_wire.worker.pool.child.base import Interruptible

logger = logging.getLogger(__name__)


class CeleryExecutor:
    soft_limit_error: type[Exception] = exceptions.SoftTimeLimitExceeded

    def __init__(self, celery: Any, app: App, hostname: str) -> None:
        self._celery = celery
        self._app = app
        self._hostname = hostname

    def process_started(self, index: int) -> None:
        celery = self._celery
        self._app.process_index = index
        self._app.on_process_start.notify()
        # This is how Celery, kombu and the backends drop the connections of the parent.
        multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
        _state._set_task_join_will_block(self._app.conf.worker_pool in ("prefork", "solo"))
        # A task's process waits for an absent backend, as nothing else holds its outcome.
        celery.conf.result_backend_always_retry = True
        celery.backend.always_retry = True
        celery.loader.init_worker_process()
        for name, task in celery.tasks.items():
            task.__trace__ = build_tracer(name, task, celery.loader, self._hostname, app=celery)
        signals.worker_process_init.send(sender=self._hostname)

    def process_ending(self) -> None:
        signals.worker_process_shutdown.send(sender=self._hostname, pid=os.getpid(), exitcode=0)

    def run(self, delivery: Delivery, interruptible: Interruptible = nullcontext) -> Outcome:
        message = self._app.read(delivery)
        task, fields = self._celery.tasks[message.name], _fields(message, self._hostname, delivery)
        try:
            with self._app.running(Request(message, delivery, self._hostname)), interruptible():
                returned, info, runtime, shown = task.__trace__(
                    message.id, message.args, message.kwargs, fields
                )
        except exceptions.Reject as rejection:
            return _rejected(task, fields, rejection)
        except BaseException as error:
            return Outcome("died", summary=f"was left by {brief(error)}")
        if info is None:
            return Outcome("succeeded", summary=shown or "", runtime=runtime or 0.0)
        if info.state == states.IGNORED:
            return Outcome("ignored")
        if info.state == states.REJECTED:
            return _rejected(task, fields, info.retval)
        trace = getattr(returned, "traceback", None)
        if info.state == states.RETRY:
            return Outcome("retried", summary=brief(info.retval.exc), traceback=trace)
        return Outcome("failed", summary=brief(info.retval), traceback=trace)

    async def run_async(self, delivery: Delivery, interruptible: Interruptible) -> NoReturn:
        raise TypeError("Celery has no async tasks")


def _rejected(task: Any, fields: dict[str, Any], rejection: Any) -> Outcome:
    if rejection.requeue:
        return Outcome("requeued")
    _fail(task.app, task, Context(fields), rejection)
    return Outcome("rejected", summary=brief(rejection))


class CeleryOutcomes(Outcomes, frozen=True):
    """Each ending is left to the app's backend, which also moves its workflows on."""

    celery: Any
    hostname: str

    def successors(self, task: TaskMessage, value: Any, now: float, again: bool = False) -> Effects:
        # Celery sends callbacks before it stores SUCCESS, so only the chord can still be waiting.
        def join() -> None:
            self.celery.backend.on_chord_part_return(self._context(task), states.SUCCESS, value)

        return self._calling(join) if task.chord else Effects()

    def failed(
        self,
        task: TaskMessage,
        error: BaseException,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> Effects:
        known = self.celery.tasks.get(task.name)
        timed_out = isinstance(error, TimeLimitExceeded)
        fail = partial(_fail, self.celery, known, self._context(task), _theirs(error), timed_out)
        return self._calling(fail)

    def revoked(self, task: TaskMessage, error: BaseException, now: float) -> Effects:
        known, context, why = self.celery.tasks.get(task.name), self._context(task), str(error)

        def revoke() -> None:
            stores = _stores_errors(known, context)
            (known or self.celery).backend.mark_as_revoked(task.id, why, context, stores)
            how = {"terminated": why == "terminated", "signum": None, "expired": why == "expired"}
            signals.task_revoked.send(known, request=context, **how)

        return self._calling(revoke)

    def _calling(self, function: Callable[[], None]) -> Effects:
        def call() -> None:
            with reachable(self.celery):
                function()

        return Effects(calls=(call,))

    def _context(self, task: TaskMessage) -> Any:
        return Context(_fields(task, self.hostname, None))


def _fields(task: TaskMessage, hostname: str, delivery: Delivery | None) -> dict[str, Any]:
    """What Celery's worker gives its tracer, which becomes `self.request`."""
    headers, (args, kwargs, embed) = protocol_2(task)
    properties = {"reply_to": task.reply_to, "correlation_id": task.correlation_id}
    info = describe_delivery(delivery) if delivery else {}
    info.pop("queue", None)  # A retry would take it for an option.
    return {
        **task.custom_headers,
        **headers,
        **embed,
        **properties,
        "args": args,
        "kwargs": kwargs,
        "properties": {**properties, "priority": task.priority},
        "delivery_info": info,
        "hostname": hostname,
        "is_eager": False,
    }


def _fail(celery: Any, task: Any, context: Any, error: Exception, timed_out: bool = False) -> None:
    stores = _stores_errors(task, context)
    (task or celery).backend.mark_as_failure(
        context.id, error, request=context, store_result=stores
    )
    if task is None:
        return
    call = {"args": context.args, "kwargs": context.kwargs}
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    try:
        if timed_out:  # As in Celery, the other failures outside a task call no handler.
            task.on_failure(error, context.id, *call.values(), info)
            if task_has_custom(task, "after_return"):
                task.after_return(states.FAILURE, error, context.id, *call.values(), None)
    except Exception:
        logger.exception("A failure handler of %s failed", task.name)
    signals.task_failure.send(
        task, task_id=context.id, exception=error, traceback=error.__traceback__, einfo=info, **call
    )


def _stores_errors(task: Any, context: Any) -> bool:
    ignores = (
        task and task.ignore_result if context.ignore_result is None else context.ignore_result
    )
    return not ignores or bool(task and task.store_errors_even_if_ignored)


def _theirs(error: BaseException) -> Exception:
    """Celery's exception of the same name, which is the one that the app's code catches."""
    for module in (exceptions, billiard_errors, kombu_errors):
        if kind := getattr(module, type(error).__name__, None):
            theirs: Exception = kind(*error.args)
            return theirs
    return Exception(brief(error))
