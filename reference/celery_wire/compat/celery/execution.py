"""Running a Celery app's tasks in a pool process, through Celery's own tracer."""

import logging
import multiprocessing.util
import os
import traceback
from typing import Any, NoReturn

from celery import _state, exceptions, signals, states
from celery.app.task import Context
from celery.app.trace import build_tracer
from msgspec import structs

from celery_wire.client.app import App
from celery_wire.client.request import Request
from celery_wire.compat.celery.outbox import Outbox
from celery_wire.compat.celery.outcomes import request_fields, store_failure
from celery_wire.compat.celery.relay import RelayClient
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.pool.child.base import Interruptible

logger = logging.getLogger(__name__)


class CeleryExecutor:
    """The Executor interface for a Celery app."""

    soft_limit_error: type[Exception] = exceptions.SoftTimeLimitExceeded

    def __init__(self, celery: Any, app: App, relay: RelayClient, hostname: str) -> None:
        self._celery = celery
        self._app = app
        self._relay = relay
        self._hostname = hostname

    def process_started(self, index: int) -> None:
        celery = self._celery
        self._app.process_index = index
        self._app.on_process_start.notify()
        drop_inherited_connections()
        _state._set_task_join_will_block(self._app.conf.worker_pool in ("prefork", "solo"))
        celery.loader.init_worker_process()
        for name, task in celery.tasks.items():
            task.__trace__ = build_tracer(name, task, celery.loader, self._hostname, app=celery)
        signals.worker_process_init.send(sender=self._hostname)

    def process_ending(self) -> None:
        signals.worker_process_shutdown.send(sender=self._hostname, pid=os.getpid(), exitcode=0)

    def run(self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible) -> Outcome:
        theirs = self._celery.tasks[task.name]
        with Outbox(self._relay, theirs.backend, task) as outbox:
            outcome = self._trace(theirs, delivery, task, outbox, interruptible)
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
            with self._app.running(Request(task, delivery, self._hostname)), interruptible():
                if delivery.redelivered and task.chord:
                    outbox.restore()
                returned, info, runtime, shown = theirs.__trace__(
                    task.id, task.args, task.kwargs, fields
                )
        except exceptions.Reject as rejection:
            return _rejected(theirs, fields, rejection)
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, MemoryError):
                # The tracer has tried to store the failure, and that or `on_failure` has raised.
                return Outcome("failed", summary=brief(error), traceback=traceback.format_exc())
            return Outcome("died", summary=f"was left by {brief(error)}")
        if info is None:
            return Outcome("succeeded", summary=shown or "", runtime=runtime or 0.0)
        if info.state == states.IGNORED:
            return Outcome("ignored")
        if info.state == states.REJECTED:
            return _rejected(theirs, fields, info.retval)
        trace = getattr(returned, "traceback", None)
        if info.state == states.RETRY:
            return Outcome("retried", summary=brief(info.retval.exc), traceback=trace)
        return Outcome("failed", summary=brief(info.retval), traceback=trace)

    async def run_async(
        self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible
    ) -> NoReturn:
        raise TypeError("Celery has no async tasks")


def _rejected(task: Any, fields: dict[str, Any], rejection: Any) -> Outcome:
    if rejection.requeue:
        return Outcome("requeued")
    try:
        store_failure(task.app, task, Context(fields), rejection)
    except Exception:
        logger.exception("The rejection of %s could not be stored", fields["id"])
    return Outcome("rejected", summary=brief(rejection))


def drop_inherited_connections() -> None:
    """This is how Celery, kombu and the backends drop the connections of the parent."""
    multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
