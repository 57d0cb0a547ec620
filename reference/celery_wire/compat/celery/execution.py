"""Running a Celery app's tasks in a pool process, through Celery's own tracer."""

import logging
import os
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NoReturn

from celery import _state, exceptions, signals, states
from celery.app.task import Context
from celery.concurrency import prefork
from msgspec import structs

from celery_wire.client.app import App
from celery_wire.client.attempt import Interruptible
from celery_wire.compat.celery import children, decoding, interception
from celery_wire.compat.celery.outbox import Outbox
from celery_wire.compat.celery.outcomes import store_failure
from celery_wire.compat.celery.producer import stop_sending
from celery_wire.compat.celery.relay import RelayClient
from celery_wire.compat.celery.request_fields import request_fields
from celery_wire.compat.celery.service.requests import has_own_request
from celery_wire.compat.celery.tasks import acknowledges
from celery_wire.errors import NotRegistered
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcome

logger = logging.getLogger(__name__)

# In a pool of one process, a task or a handler can stop the worker with these.
_SHUTDOWNS = exceptions.WorkerShutdown, exceptions.WorkerTerminate


class CeleryExecutor:
    """The Executor interface for a Celery app."""

    soft_limit_error: type[Exception] = exceptions.SoftTimeLimitExceeded

    def __init__(
        self,
        celery: Any,
        app: App,
        relay: RelayClient,
        hostname: str,
        stop_worker: Callable[[SystemExit], None],
    ) -> None:
        self._stop_worker = stop_worker
        self._celery = celery
        self._app = app
        self._relay = relay
        self._hostname = hostname

    def decoder(self, message: Message, limits: Limits, /) -> Any:
        return decoding.decode(message, self._app.limits)  # These have the app's own formats too.

    def process_started(self, index: int) -> None:
        celery, pool = self._celery, self._app.conf.worker_pool
        _state._set_task_join_will_block(pool in ("prefork", "solo"))
        if pool == "prefork":
            children.drop_inherited_connections()
            children.become_pool_process(celery, self._hostname, index)
        elif pool == "solo":  # Celery's threads and gevent pools send no such signal.
            signals.worker_process_init.send(sender=self._hostname)
        # Only now, as Sentry replaces Celery's function for this whenever it is started.
        interception.build_tracers(celery, self._hostname, celery.tasks)

    def process_ending(self) -> None:
        if self._app.conf.worker_pool == "prefork":
            prefork.process_destructor(os.getpid(), 0)  # New Relic sends its last data in this.
        children.flush_telemetry()

    def run(self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible) -> Outcome:
        theirs = self._celery.tasks.get(task.name)
        if not (theirs and theirs.__trace__):  # The app has unregistered or replaced it.
            return Outcome("malformed", error=NotRegistered(task.name))
        with Outbox(self._relay, theirs.backend, task) as outbox:
            outcome = self._trace(theirs, delivery, task, outbox, interruptible)
            outbox.unsent += outbox.held or ()
        if not outbox.unsent:
            return outcome
        return structs.replace(outcome, effects=Effects(sends=tuple(outbox.unsent)))

    def _trace(
        self,
        theirs: Any,
        delivery: Delivery,
        task: TaskMessage,
        outbox: Outbox,
        interruptible: Interruptible,
    ) -> Outcome:
        fields = request_fields(task, self._hostname, delivery)
        try:
            with interruptible():
                if delivery.redelivered and task.chord:
                    outbox.restore()
                returned, info, runtime, shown = theirs.__trace__(
                    task.id, task.args, task.kwargs, fields
                )
        except exceptions.Reject as rejection:
            return _rejected(theirs, fields, rejection)
        except BaseException as error:
            if isinstance(error, _SHUTDOWNS) and self._app.conf.worker_pool != "prefork":
                self._stop_worker(error)
                return Outcome("requeued" if theirs.acks_late else "ignored")
            if isinstance(error, Exception) and not isinstance(error, MemoryError):
                # The tracer has tried to store the failure, and that or `on_failure` has raised.
                return Outcome("failed", summary=brief(error), traceback=traceback.format_exc())
            return Outcome("died", summary=f"was left by {brief(error)}")
        finally:
            stop_sending()
        if info is None:
            return Outcome("succeeded", summary=shown or "", runtime=runtime or 0.0)
        outcome = _unsuccessful(theirs, fields, info, getattr(returned, "traceback", None))
        if has_own_request(theirs):
            with suppress(Exception):
                return structs.replace(outcome, exception_info=pickle.dumps(returned))
        return outcome

    async def run_async(
        self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible
    ) -> NoReturn:
        raise TypeError("Celery has no async tasks")


def _unsuccessful(task: Any, fields: dict[str, Any], info: Any, traceback: str | None) -> Outcome:
    if info.state == states.IGNORED:
        return Outcome("ignored")
    if info.state == states.REJECTED:
        return _rejected(task, fields, info.retval)
    if info.state == states.RETRY:
        return Outcome("retried", summary=brief(info.retval.exc), traceback=traceback)
    is_rejected = task.acks_late and not acknowledges(task, "failure")
    kind: Literal["rejected", "failed"] = "rejected" if is_rejected else "failed"
    return Outcome(kind, summary=brief(info.retval), traceback=traceback)


def _rejected(task: Any, fields: dict[str, Any], rejection: Any) -> Outcome:
    if rejection.requeue:
        return Outcome("requeued")
    try:
        store_failure(task.app, task, Context(fields), rejection)
    except Exception:
        logger.exception("The rejection of %s could not be stored", fields["id"])
    return Outcome("rejected", summary=brief(rejection))
