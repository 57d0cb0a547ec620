"""Storing, through a Celery app's own backend, the outcome of a task that has no process.

The backend is the app's code and can block, so every call to it is made in the service child.
"""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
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

from celery_wire.compat.celery import decoding
from celery_wire.compat.celery.backend_outages import has_outage, reachable
from celery_wire.compat.celery.outbox import Outbox, forget_saved
from celery_wire.compat.celery.relay import Relay, RelayClient
from celery_wire.compat.celery.request_fields import request_fields
from celery_wire.compat.celery.waiting_backend import counts_a_member_once
from celery_wire.errors import (
    BackendUnavailable,
    DecodeError,
    EncodeError,
    SendRefused,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import with_body
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import PROBE_ID, Record
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.effects import Effects, unpack
from celery_wire.worker.core.actions import Store
from celery_wire.worker.core.state import Claim
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.io.retry import Refused

logger = logging.getLogger(__name__)

_WAITING = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)


class CeleryOutcomeStore:
    """The OutcomeStore interface, in the main process. It publishes, and asks the service child."""

    def __init__(self, using: Facilities, relay: Relay, can_read: bool) -> None:
        self._call = using.call_service
        self._retry = using.retry
        self._relay = relay
        self._can_read = can_read
        relay.start(lambda send: using.retry(partial(using.publish, [send])))

    async def store(self, claim: Claim, what: Store, skip_refused: bool) -> None:
        if what is Store.OUTCOME:  # The tracer has stored it.
            assert claim.outcome
            unsent = claim.outcome.effects
            # A retry or a replacement has the task's id, and may save messages of its own.
            may_be_saved = claim.outcome.kind not in ("retried", "ignored")
        else:
            try:  # The service child has tried several times already.
                unsent = await self._retry(partial(self._store, claim, what), refusals=2)
            except Refused:
                if skip_refused:
                    return
                raise
            may_be_saved = True
        # One by one, so that a refusal repeats no other message.
        for lot in itertools.chain([unsent.sends], map(unpack, unsent.packed_sends)):
            for send in lot:
                with suppress(*([Refused] if skip_refused else [])):
                    await self._relay.publish(send)
        if unsent.sends and may_be_saved and self._can_read:
            with suppress(Refused):
                await self._retry(partial(self._call, "forget_unsent", claim.task), refusals=1)

    async def store_records(self, records: Sequence[Record]) -> None:
        raise TypeError("the results of a Celery app's tasks are stored by Celery")

    async def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]:
        if not self._can_read:
            return [False] * len(task_ids)
        return list(await self._call("have_succeeded", task_ids))

    async def mark_revoked(self, task_ids: Sequence[str]) -> None:
        if self._can_read:
            await self._call("mark_revoked", task_ids)

    async def probe(self) -> None:
        # A backend can answer reads and refuse writes, which only a task's process then notices.
        if has_outage():
            raise BackendUnavailable("a task waits to store its outcome")
        await self.have_succeeded([PROBE_ID])

    def close(self) -> None:
        self._relay.close()

    async def _store(self, claim: Claim, what: Store) -> Effects:
        try:
            unsent: Effects = await self._call(
                "store", what, claim.delivery, claim.task, claim.error, claim.signal
            )
        except WorkerLostError:
            if what is Store.SUCCESSORS:
                raise
            # The body may kill whatever reads it. The task's own caller can still be told.
            unsent = await self._call("store", what, None, claim.task, claim.error, claim.signal)
        return unsent


class BackendCalls:
    """The other side of CeleryOutcomeStore, in the service child."""

    def __init__(self, celery: Any, relay: RelayClient, limits: Limits, hostname: str) -> None:
        self._celery = celery
        self._relay = relay
        self._limits = limits
        self._hostname = hostname

    def by_name(self) -> dict[str, Callable[..., Any]]:
        calls = self.store, self.forget_unsent, self.have_succeeded, self.mark_revoked
        return {each.__name__: each for each in calls}

    def store(
        self,
        what: Store,
        delivery: Delivery | None,
        task: TaskMessage,
        error: Exception,
        signal: int | None,
    ) -> Effects:
        """Waits out an outage of the backend. Returns what the broker has yet to take."""
        delivery = delivery and envelope.opened(delivery, self._limits)
        task = with_body(delivery, task, self._limits, decoding.decode) if delivery else task
        known, backend = self._celery.tasks.get(task.name), self._backend_of(task)
        context = Context(request_fields(task, self._hostname, delivery))
        with Outbox(self._relay, backend, task) as outbox:
            # A process can die in a handler that runs after SUCCESS is stored.
            if what is Store.FAILURE and isinstance(error, WorkerLostError):
                has_succeeded = outbox.has_store and self._state(task.id) == states.SUCCESS
                what = Store.SUCCESSORS if has_succeeded else what
            if what is Store.SUCCESSORS or task.chord:
                outbox.restore()
            if what is Store.FAILURE:
                self._store_failure(known, context, error, outbox)
            elif what is Store.REVOKED:
                self._store_revoked(known, context, str(error), signal)
            # Callbacks are sent or saved before SUCCESS is stored, but a chord is joined after.
            elif task.chord and counts_a_member_once(backend):
                value = backend.get_task_meta(task.id, cache=False).get("result")
                backend.on_chord_part_return(context, states.SUCCESS, value)
        return Effects(sends=tuple(outbox.unsent)).packed()

    def forget_unsent(self, task: TaskMessage) -> None:
        with reachable(backend := self._backend_of(task), writes=True):
            forget_saved(backend, task.id)

    def have_succeeded(self, task_ids: Sequence[str]) -> list[bool]:
        return [status == states.SUCCESS for status in self._states(task_ids)]

    def mark_revoked(self, task_ids: Sequence[str]) -> None:
        for task_id, status in zip(task_ids, self._states(task_ids), strict=True):
            if status in _WAITING:
                with reachable(self._celery.backend, writes=True):
                    self._celery.backend.mark_as_revoked(task_id, "revoked")

    def _states(self, task_ids: Sequence[str]) -> list[str | None]:
        """None for a record that cannot be read."""
        backend, stored = self._celery.backend, [True] * len(task_ids)
        if isinstance(backend, RedisBackend):  # Most have no record, which one read can tell.
            with suppress(DecodeError), reachable(self._celery.backend, writes=False):
                stored = backend.mget([backend.get_key_for_task(each) for each in task_ids])
        pairs = zip(task_ids, stored, strict=True)
        return [self._state(task_id) if record else states.PENDING for task_id, record in pairs]

    def _state(self, task_id: str) -> str | None:
        with suppress(DecodeError), reachable(self._celery.backend, writes=False):
            return str(self._celery.backend.get_task_meta(task_id, cache=False)["status"])
        return None

    def _backend_of(self, task: TaskMessage) -> Any:
        return self._celery.tasks.get(task.name, self._celery).backend

    def _store_failure(self, task: Any, context: Any, error: Exception, outbox: Outbox) -> None:
        # A chord's body that only this task could have sent must end too.
        body = None
        if isinstance(error, SendRefused | EncodeError):
            refused = outbox.discard()
            if context.chord and not refused.isdisjoint(_task_ids(context.chord)):
                body = context.chord
        elif context.task == "celery.chord_unlock" and len(context.args) > 1:
            body = context.args[1]
        timed_out = isinstance(error, TimeLimitExceeded)
        store_failure(self._celery, task, context, their_error(error), timed_out)
        if body:
            try:
                raise exceptions.ChordError(f"Callback error: {brief(error)}")
            except exceptions.ChordError:
                self._celery.backend.chord_error_from_stack(self._celery.signature(body))

    def _store_revoked(self, task: Any, context: Any, why: str, signal: int | None) -> None:
        stores = _stores_errors(task, context)
        backend = (task or self._celery).backend
        backend.mark_as_revoked(context.id, why, context, stores)
        _revoke_steps(backend, context.chain or (), why, stores)
        how = {"terminated": why == "terminated", "signum": signal, "expired": why == "expired"}
        signals.task_revoked.send(task, request=context, **how)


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


def _revoke_steps(backend: Any, steps: Iterable[Any], why: str, stores: bool) -> None:
    """Celery leaves the rest of a revoked task's chain waiting for ever (FLOW-048)."""
    for step in steps:
        options = step.get("options") or {}
        ids = {"id": options.get("task_id"), "group": options.get("group_id")}
        context = Context({**step, **options, **ids})
        if context.id:
            # Some backends would count a member of a chord again.
            if context.chord and backend.get_state(context.id) in states.PROPAGATE_STATES:
                context.chord = None
            backend.mark_as_revoked(context.id, why, context, stores)
        if step.get("subtask_type") == "chord" and (body := step["kwargs"].get("body")):
            _revoke_steps(backend, [body], why, stores)


def _task_ids(signature: Any) -> Iterator[str]:
    """The ids that a signature and the signatures nested in it have been given."""
    if isinstance(signature, dict):
        if isinstance(task_id := signature.get("task_id"), str):
            yield task_id
        signature = list(signature.values())
    for part in signature if isinstance(signature, list | tuple) else ():
        yield from _task_ids(part)


def _stores_errors(task: Any, context: Any) -> bool:
    ignores = (
        task and task.ignore_result if context.ignore_result is None else context.ignore_result
    )
    return not ignores or bool(task and task.store_errors_even_if_ignored)


def their_error(error: BaseException) -> Exception:
    """Celery's exception of the same name, which is the one that the app's code catches."""
    for module in (exceptions, billiard_errors, kombu_errors):
        if kind := getattr(module, type(error).__name__, None):
            theirs: Exception = kind(*error.args)
            return theirs
    return Exception(brief(error))
