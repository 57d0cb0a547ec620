"""The places where we step between Celery's code and the servers that it talks to.

Nothing here changes a call that is made outside an Outbox, or a `delay` in a task's own code.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from celery import Task, canvas, signals
from celery.app import trace
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from kombu import pools

from celery_wire.compat.celery.backend_outages import call_until_answered
from celery_wire.compat.celery.outbox import Outbox
from celery_wire.compat.celery.producer import (
    Producer,
    is_sending,
    sending,
    start_sending,
    stop_sending,
)
from celery_wire.compat.celery.waiting_backend import make_wait

_is_joining = ContextVar("is_joining", default=False)


def install(celery: Any) -> None:
    """Call it once, before the fork. Each child then makes its producers anew."""
    pools.ProducerPool.Producer = Producer
    # A retry or a replacement is not saved: no SUCCESS precedes it, and it has the task's own id.
    Task.retry = _sends(celery, _after_its_state(Task.retry), saves=False)
    Task.replace = _sends(celery, Task.replace, saves=False)
    # Celery sends callbacks, a chain's next step and a chord's body through this, since 5.7.
    if publish := getattr(celery.amqp, "_retry_publish", None):
        celery.amqp._retry_publish = _sends(celery, publish, saves=True)
    canvas.Signature.delay = _sends_chord_body(celery, canvas.Signature.delay)

    new_backend = celery._get_backend  # Each thread has a backend of its own.
    # Making one can need the server, as when SQLAlchemy's checks its tables.
    new_backend = partial(call_until_answered, celery.backend, new_backend, writes=False)
    celery._get_backend = lambda: _adapted(celery, new_backend())
    for owner in (celery, *celery.tasks.values()):
        _adapted(celery, owner.backend)


def build_tracers(celery: Any, hostname: str, tasks: Mapping[str, Any]) -> None:
    """Call it in the process that will run the tasks."""
    with _successors_noticed(celery):
        for name, task in tasks.items():
            _adapted(celery, task.backend)
            task.__trace__ = trace.build_tracer(name, task, celery.loader, hostname, app=celery)


@contextmanager
def _successors_noticed(celery: Any) -> Iterator[None]:
    """Build tracers within this. Before 5.7 they send successors through nothing of their own.

    But each makes a signature first, with the function that it found when it was built.
    """
    plain = canvas.maybe_signature

    def maybe_signature(*args: Any, **kwargs: Any) -> Any:
        start_sending(celery)
        return plain(*args, **kwargs)

    if not hasattr(celery.amqp, "_retry_publish"):
        canvas.maybe_signature = maybe_signature
    try:
        yield
    finally:
        canvas.maybe_signature = plain


def _after_successors(store: Callable[..., Any]) -> Callable[..., Any]:
    """Storing the outcome ends what `_successors_noticed` began."""

    @wraps(store)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_sending() and (outbox := Outbox.current()):
            stop_sending()
            outbox.save()
        return store(*args, **kwargs)

    return call


def _after_its_state(retry: Callable[..., Any]) -> Callable[..., Any]:
    """Celery sends a retry and then stores RETRY, which can replace a quick retry's SUCCESS."""

    @wraps(retry)
    def call(*args: Any, **kwargs: Any) -> Any:
        outbox, throws = Outbox.current(), kwargs.get("throw", args[4] if args[4:] else True)
        if outbox and outbox.has_store and throws and outbox.held is None:
            outbox.held = []
        # Celery's retry would show, in the next attempt's headers, what these have hidden.
        for position, name in enumerate(("args", "kwargs"), 1):
            shown = getattr(args[0].request, f"{name}repr", None)
            if shown and not args[position:] and kwargs.get(name) is None:
                kwargs.setdefault(f"{name}repr", shown)
        return retry(*args, **kwargs)

    return call


def _then_retry(mark_as_retry: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        value = mark_as_retry(*args, **kwargs)
        if outbox := Outbox.current():
            outbox.release()
        return value

    return call


def _joining(join: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        token = _is_joining.set(True)
        try:
            return join(*args, **kwargs)
        finally:
            _is_joining.reset(token)

    return call


def _sends_chord_body(celery: Any, delay: Callable[..., Any]) -> Callable[..., Any]:
    """Before Celery 5.7, and in the backends of other packages, this is how a body is sent."""
    as_successor = _sends(celery, delay, saves=True)

    @wraps(delay)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_unlock = getattr(celery.current_task, "name", None) == "celery.chord_unlock"
        return (as_successor if is_unlock or _is_joining.get() else delay)(*args, **kwargs)

    return call


def _adapted(celery: Any, backend: Any) -> Any:
    if "_call_task_errbacks" in vars(backend):
        return backend
    backend._call_task_errbacks = _sends(celery, backend._call_task_errbacks, saves=True)
    if isinstance(backend, RPCBackend):
        backend.store_result = _sends(celery, backend.store_result, saves=False)
        backend.mark_as_done = _without_waiting_if_last(celery, backend.mark_as_done)
    elif not isinstance(backend, DisabledBackend):
        make_wait(backend)
    backend.mark_as_retry = _then_retry(backend.mark_as_retry)
    backend.on_chord_part_return = _joining(backend.on_chord_part_return)
    if not hasattr(celery.amqp, "_retry_publish"):
        backend.mark_as_done = _after_successors(backend.mark_as_done)
        backend.mark_as_failure = _after_successors(backend.mark_as_failure)
    _do_not_listen_for_successors(backend)
    return backend


def _sends(celery: Any, function: Callable[..., Any], saves: bool) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with sending(celery):
            value = function(*args, **kwargs)
        if saves and (outbox := Outbox.current()):
            outbox.save()
        return value

    return call


def _without_waiting_if_last(celery: Any, mark_as_done: Callable[..., Any]) -> Callable[..., Any]:
    """A reply goes with the task's outcome, which is cheaper, unless a handler would delay it."""

    @wraps(mark_as_done)
    def call(task_id: str, *args: Any, **kwargs: Any) -> Any:
        task, outbox = celery.current_task, Outbox.current()
        if task and outbox and task.request.id == task_id and not task.request.is_eager:
            outbox.is_ending = not _has_handlers_after_success(type(task))
        return mark_as_done(task_id, *args, **kwargs)

    return call


def _has_handlers_after_success(task_class: Any) -> bool:
    names = "on_success", "after_return"
    is_custom = any(getattr(task_class, name) is not getattr(Task, name) for name in names)
    return is_custom or bool(signals.task_success.receivers or signals.task_postrun.receivers)


def _do_not_listen_for_successors(backend: Any) -> None:
    """Celery subscribes to the result of what it sends, which fails in an outage. None is read."""
    on_task_call = backend.on_task_call
    backend.on_task_call = lambda *args: {} if is_sending() else on_task_call(*args)
    if add_pending := getattr(backend, "add_pending_result", None):

        def add_pending_result(result: Any, weak: bool = False, **options: Any) -> Any:
            # A group adds its members weakly, and `get` does not.
            return result if weak and is_sending() else add_pending(result, weak, **options)

        backend.add_pending_result = add_pending_result
