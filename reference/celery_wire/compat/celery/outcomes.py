"""Storing, through a Celery app's own backend, the outcome of a task that has no process.

The backend is the app's code and can block, so every call to it is made in the service child.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from billiard import exceptions as billiard_errors
from billiard.einfo import ExceptionInfo
from celery import exceptions, signals, states
from celery.app.task import Context
from celery.app.trace import task_has_custom
from celery.backends.redis import RedisBackend
from kombu import exceptions as kombu_errors

from celery_wire.client.request import describe_delivery
from celery_wire.compat.celery.backend import reachable
from celery_wire.errors import DecodeError, TimeLimitExceeded, WorkerLostError
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import with_body
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Record
from celery_wire.protocol.task import TaskMessage, protocol_2
from celery_wire.protocol.text import brief
from celery_wire.worker.core.actions import Store
from celery_wire.worker.core.state import Claim
from celery_wire.worker.io.retry import Refused
from celery_wire.worker.runtime import Facilities

logger = logging.getLogger(__name__)

_WAITING = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)


class CeleryOutcomeStore:
    """The OutcomeStore interface, in the main process. It only asks the service child."""

    def __init__(self, using: Facilities, can_read: bool) -> None:
        self._call = using.call_service
        self._retry = using.retry
        self._can_read = can_read

    async def store(self, claim: Claim, what: Store, skip_refused: bool) -> None:
        if what is Store.OUTCOME:  # The tracer has stored it.
            return
        try:
            await self._retry(partial(self._store, claim, what))
        except Refused:
            if not skip_refused:
                raise

    async def store_records(self, records: Sequence[Record]) -> None:
        raise TypeError("the results of a Celery app's tasks are stored by Celery")

    async def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]:
        if not self._can_read:
            return [False] * len(task_ids)
        return list(await self._call("have_succeeded", task_ids))

    async def mark_revoked(self, task_ids: Sequence[str]) -> None:
        if self._can_read:
            await self._call("mark_revoked", task_ids)

    def close(self) -> None:
        """The connections are the service child's."""

    async def _store(self, claim: Claim, what: Store) -> None:
        try:
            await self._call("store", what, claim.delivery, claim.task, claim.error)
        except WorkerLostError:
            if what is Store.SUCCESSORS:
                raise
            # The body may kill whatever reads it. The task's own caller can still be told.
            await self._call("store", what, None, claim.task, claim.error)


class BackendCalls:
    """The other side of CeleryOutcomeStore, in the service child."""

    def __init__(self, celery: Any, limits: Limits, hostname: str) -> None:
        self._celery = celery
        self._limits = limits
        self._hostname = hostname

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {
            each.__name__: each for each in (self.store, self.have_succeeded, self.mark_revoked)
        }

    def store(
        self, what: Store, delivery: Delivery | None, task: TaskMessage, error: Exception
    ) -> None:
        task = with_body(delivery, task, self._limits) if delivery else task
        known = self._celery.tasks.get(task.name)
        context = Context(request_fields(task, self._hostname, None))
        with reachable(self._celery):
            if what is Store.FAILURE:
                timed_out = isinstance(error, TimeLimitExceeded)
                store_failure(self._celery, known, context, _theirs(error), timed_out)
            elif what is Store.REVOKED:
                self._store_revoked(known, context, str(error))
            # Celery sends callbacks before it stores SUCCESS, so only a chord can still be waiting.
            elif task.chord:
                backend = self._celery.backend
                value = backend.get_task_meta(task.id, cache=False).get("result")
                backend.on_chord_part_return(context, states.SUCCESS, value)

    def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]:
        return [status == states.SUCCESS for status in self._states(task_ids)]

    def mark_revoked(self, task_ids: Sequence[str]) -> None:
        for task_id, status in zip(task_ids, self._states(task_ids), strict=True):
            if status in _WAITING:
                with reachable(self._celery):
                    self._celery.backend.mark_as_revoked(task_id, "revoked")

    def _states(self, task_ids: Sequence[str]) -> list[str | None]:
        """None for a record that cannot be read."""
        backend, stored = self._celery.backend, [True] * len(task_ids)
        if isinstance(backend, RedisBackend):  # Most have no record, which one read can tell.
            with suppress(DecodeError), reachable(self._celery):
                stored = backend.mget([backend.get_key_for_task(each) for each in task_ids])
        pairs = zip(task_ids, stored, strict=True)
        return [self._state(task_id) if record else states.PENDING for task_id, record in pairs]

    def _state(self, task_id: str) -> str | None:
        with suppress(DecodeError), reachable(self._celery):
            return str(self._celery.backend.get_task_meta(task_id, cache=False)["status"])
        return None

    def _store_revoked(self, task: Any, context: Any, why: str) -> None:
        stores = _stores_errors(task, context)
        (task or self._celery).backend.mark_as_revoked(context.id, why, context, stores)
        how = {"terminated": why == "terminated", "signum": None, "expired": why == "expired"}
        signals.task_revoked.send(task, request=context, **how)


def request_fields(task: TaskMessage, hostname: str, delivery: Delivery | None) -> dict[str, Any]:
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


def store_failure(
    celery: Any, task: Any, context: Any, error: Exception, timed_out: bool = False
) -> None:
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
