"""Making a Celery result backend wait out an outage, one call at a time.

The tracer takes any error of the backend for the task's failure, and a join takes it for the
chord's. So the wait has to be below both, where repeating a call repeats nothing else.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from celery import states
from celery.backends.base import BaseKeyValueStoreBackend
from celery.backends.redis import RedisBackend
from redis.exceptions import OutOfMemoryError

from celery_wire.compat.celery import django_chords
from celery_wire.compat.celery.backend_outages import call_until_answered
from celery_wire.compat.celery.outbox import Outbox
from celery_wire.compat.celery.redis_backend import adapt_client
from celery_wire.worker.pool.child.base import time_limits_paused

_READS = ("get_task_meta", "get_group_meta", "mget")
_WRITES = ("store_result", "forget", "save_group", "delete_group", "set_chord_size")
# A task may use these for keys of its own, so they wait only within a join.
_STEPS_OF_A_JOIN = ("get", "set", "delete", "incr", "expire")
_CONTESTED_PAUSE = 0.5
# In seconds. With Celery's default timeouts, a claim on a body lasts 21 s at most.
_LONGEST_CLAIM = 120
_CHORD_IS_DONE = -1
_NEVER_EXPIRES = -1

_is_joining = ContextVar("is_joining", default=False)
# Within a call that waits, the calls that it makes do not.
_is_waiting = ContextVar("is_waiting", default=False)


def make_wait(backend: Any) -> None:
    """Changes this instance. It waits only for a task, which is to say within an Outbox."""
    for name in (*_READS, *_WRITES):
        if method := getattr(backend, name, None):
            setattr(backend, name, _waiting(backend, method, writes=name in _WRITES))
    backend.store_result = _outside_time_limits(backend.store_result)
    backend.apply_chord = _waiting(backend, backend.apply_chord, writes=True)
    if isinstance(backend, BaseKeyValueStoreBackend):
        for name in _STEPS_OF_A_JOIN:
            setattr(backend, name, _waiting_in_join(backend, getattr(backend, name)))
    if isinstance(backend, RedisBackend):
        adapt_client(backend, _is_for_an_outcome, partial(_waiting_in_join, backend))
        if script := getattr(backend, "_chord_part_return_script", None):  # Since Celery 5.7.
            backend._chord_part_return_script = _outlasting_claims(script)
        # For a header with groups in it, the join subscribes to each member's result.
        consumer = backend.result_consumer
        consumer.consume_from = _waiting_in_join(backend, consumer.consume_from)
        consumer.drain_events = _past_refused_subscriptions(consumer.drain_events)
    backend.on_chord_part_return = partial(_join_chord, backend, backend.on_chord_part_return)


def _is_for_an_outcome() -> bool:
    return _is_waiting.get() or _is_joining.get()


def _waiting(backend: Any, method: Callable[..., Any], writes: bool) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_waiting.get() or not Outbox.current():
            return method(*args, **kwargs)
        token = _is_waiting.set(True)
        try:
            return call_until_answered(backend, partial(method, *args, **kwargs), writes)
        finally:
            _is_waiting.reset(token)

    return call


def _outside_time_limits(store_result: Callable[..., Any]) -> Callable[..., Any]:
    """A backend can be silent, or retry by itself, for long before it raises."""

    @wraps(store_result)
    def call(task_id: str, result: Any, state: str, *args: Any, **kwargs: Any) -> Any:
        # Any other state is a report of progress, from a task that is still running.
        with time_limits_paused() if state in states.ALL_STATES else nullcontext():
            return store_result(task_id, result, state, *args, **kwargs)

    return call


def _waiting_in_join(backend: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    waiting = _waiting(backend, method, writes=True)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _is_joining.get():
            return method(*args, **kwargs)
        with time_limits_paused():
            return waiting(*args, **kwargs)

    return call


def _past_refused_subscriptions(drain_events: Callable[..., None]) -> Callable[..., None]:
    """A full Redis refuses them. A join needs none, as each member has stored its result."""

    def call(*args: Any, **kwargs: Any) -> None:
        with suppress(OutOfMemoryError) if _is_joining.get() else nullcontext():
            drain_events(*args, **kwargs)

    return call


def counts_a_member_once(backend: Any) -> bool:
    """Whether a task may join its chord a second time, once `make_wait` has seen the backend."""
    return isinstance(backend, BaseKeyValueStoreBackend)


def _join_chord(
    backend: Any, method: Callable[..., Any], request: Any, *args: Any, **kwargs: Any
) -> None:
    join = partial(method, request, *args, **kwargs)
    if not ((outbox := Outbox.current()) and request.group and request.id):
        join()
    elif not isinstance(backend, BaseKeyValueStoreBackend):
        with time_limits_paused():
            if django_chords.has_counter(backend):
                django_chords.join_or_poll(backend, join, request)
            else:
                call_until_answered(backend, join, writes=True)
    else:
        token = _is_joining.set(True)
        try:
            if backend.implements_incr:
                _join_by_counter(backend, join, request, outbox)
            else:
                join()
        finally:
            _is_joining.reset(token)


def _join_by_counter(backend: Any, join: Callable[[], None], request: Any, outbox: Outbox) -> None:
    """Celery would count a member twice, and then fail the chord for want of the last result."""
    member = f".celery-wire.{request.id}.{request.group_index}"
    if backend.get(joined := backend.get_key_for_chord(request.group, member)):
        outbox.restore()
    else:
        join()
        backend.set(joined, "1")


def _outlasting_claims(script: Callable[..., Any]) -> Callable[..., Any]:
    """Celery's script counts a member once, and lets the last one claim the body (FLOW-028).

    If the claim is another's, Celery gives up. But its owner may have died, and then it lapses.
    The wait holds a process, so we too give up on a claim that will not lapse soon.
    """

    def call(**arguments: Any) -> Any:
        while True:
            count, correction, size, has_claimed = answer = script(**arguments)
            is_contested = size and count == int(size) + int(correction or 0) and not has_claimed
            outbox = Outbox.current()
            if outbox and (is_contested or count == _CHORD_IS_DONE):
                outbox.restore()  # An earlier attempt of this task may have saved the body.
            if not (outbox and is_contested and _lapses_soon(**arguments)):
                return answer
            with time_limits_paused():
                time.sleep(_CONTESTED_PAUSE)

    return call


def _lapses_soon(keys: list[bytes], client: Any, **_: Any) -> bool:
    seconds = client.ttl(keys[-1])
    return bool(seconds != _NEVER_EXPIRES and seconds <= _LONGEST_CLAIM)
