"""A task: a registered function, with the methods that send, retry and replace it."""

import functools
import inspect
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import (
    Any,
    Generic,
    NoReturn,
    ParamSpec,
    Protocol,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from msgspec import structs

from celery_wire.client.annotations import Annotations, signature_of
from celery_wire.client.attempt import (
    Interruptible,
    Replaced,
    RetryRequested,
    arguments_of,
    attempt,
    attempt_async,
)
from celery_wire.client.canvas import Signature, group
from celery_wire.client.eager import run_eagerly
from celery_wire.client.handlers import Handlers
from celery_wire.client.producer import Producer
from celery_wire.client.publishing import join_chord
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.retry_arguments import with_arguments
from celery_wire.client.task_options import TaskOptions, backoff
from celery_wire.errors import (
    ArgumentError,
    ConfigurationError,
    Ignore,
    MaxRetriesExceededError,
    Reject,
    Retry,
)
from celery_wire.left_out import NO_WORKFLOWS, left_out
from celery_wire.protocol.control.commands import seconds_between_starts
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.options import SendOptions, apply_options
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Result, date_done, write_result
from celery_wire.protocol.routing import DESTINATION_OPTIONS, Send, merge_options
from celery_wire.protocol.task import check_headers, write_task
from celery_wire.protocol.times import as_seconds
from celery_wire.protocol.workflows.steps import MAP, STARMAP
from celery_wire.settings import check_names

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
Ts = TypeVarTuple("Ts")


# The task whose overridden `__call__` a worker has just called, and which keeps its request.
_called_by_worker: ContextVar[object] = ContextVar("called_by_worker", default=None)


class _Positional(Protocol[*Ts, T]):
    """A task, seen as taking these arguments by position and returning T."""

    @property
    def delay(self) -> Callable[[*Ts], AsyncResult[T]]: ...


@left_out(
    subtask="use task.signature(...)",
    backend="use task.app.backend",
    send_event="use task.app.events.send(...)",
    push_request="use task.apply(...), which runs it with a request",
)
class Task(Handlers, Generic[P, R]):
    """A function that is registered with an app.

    Call it to run it here, or `delay` it to send it. A subclass can be a task's `base`: its
    attributes are the defaults of the task's options, and it can override the handlers.
    """

    def __init__(
        self, app: Producer, function: Callable[..., R], name: str, bind: bool, options: TaskOptions
    ) -> None:
        functools.update_wrapper(self, function)
        self.app = app
        """The app that it is registered with."""
        self.name = name
        """The name that its messages carry."""
        self.options = options
        self.bound = bind
        self.run: Callable[P, R] = functools.partial(function, self) if bind else function
        """The function itself."""
        self.max_retries = options.get("max_retries", 3)
        """The most retries, or None for no limit."""
        self.default_retry_delay = as_seconds(options.get("default_retry_delay", 180))
        """The seconds until a retry that names no time."""
        self._last_checked: tuple[object, ...] = ()
        self.parameters = signature_of(self.run)
        self.annotations = Annotations(function, self.parameters, options.get("validate", False))

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run here and now, as a plain function."""
        with self._own_request():
            return self.run(*args, **kwargs)

    def _own_request(self) -> AbstractContextManager[None]:
        if _called_by_worker.get() is not self or self.request.task != self.name:
            return self.app.running(Request())
        _called_by_worker.set(None)
        return nullcontext()

    def start(self, request: Request) -> Callable[[], Any]:
        """For a worker: the call that runs this request, with its arguments rebuilt."""
        if self.has_handlers:
            self.before_start(str(request.id), request.args, request.kwargs)
        args, kwargs = self.annotations.arguments(arguments_of(request), request.kwargs)
        if type(self).__call__ in (Task.__call__, AsyncTask.__call__):
            return functools.partial(self.run, *args, **kwargs)
        _called_by_worker.set(self)
        return functools.partial(self, *args, **kwargs)

    @property
    def send_options(self) -> dict[str, Any]:
        """Those of the task's options that are defaults for each send."""
        own = {k: v for k, v in self.options.items() if k in SendOptions.__annotations__}
        return {"ignore_result": self.ignore_result} | own

    @property
    def ignore_result(self) -> bool:
        """Whether no result is stored, unless a call says otherwise."""
        return self.options.get("ignore_result", self.app.conf.task_ignore_result)

    @property
    def request(self) -> Request:
        """The request that is running. Outside a worker it is empty, and has no id."""
        return self.app.current_request or Request()

    @property
    def policy(self) -> Policy:
        """How a worker runs this task: the task's options, with the app's settings as defaults."""
        options, conf = self.options, self.app.conf
        return Policy(
            acks_late=options.get("acks_late", conf.task_acks_late),
            ignore_result=self.ignore_result,
            track_started=options.get("track_started", conf.task_track_started),
            time_limit=as_seconds(options.get("time_limit")) or conf.task_time_limit,
            soft_time_limit=as_seconds(options.get("soft_time_limit")) or conf.task_soft_time_limit,
            rate_limit=options.get("rate_limit"),
            interval=seconds_between_starts(options.get("rate_limit")),
            keep_failed=options.get("keep_failed", conf.task_keep_failed),
            parameters=self.parameters,
            bound=self.bound,
            is_async=isinstance(self, AsyncTask),
        )

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> AsyncResult[R]:
        """Send the task with these arguments. When this returns, the broker has it."""
        return self.apply_async(args, kwargs)

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[R]:
        """Send the task with options, such as `countdown` or `queue`.

        Raises TypeError, and sends nothing, if the arguments do not fit the function.
        """
        return self.app.send_task(self.name, *self._checked(args, kwargs), **options)

    def _checked(
        self, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        if isinstance(args, list | tuple) and isinstance(kwargs, Mapping):
            self.check_arguments(args, kwargs)
        return args, kwargs

    def apply(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        throw: bool = False,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[R]:
        """Run the task here and now as a worker would, with its hooks and retries but no broker.

        The result holds the value or the exception. With `throw`, the exception is raised.
        """
        check_names("send option", options, SendOptions.__annotations__)
        if options.get("link") or options.get("link_error"):
            raise ConfigurationError(NO_WORKFLOWS)
        call = str(uuid.uuid4()), *self._checked(args, kwargs)
        [(_, send)] = self.app.message_builder.build_many(self.name, [call], options, time.time())
        result = run_eagerly(self.app, self, send, self._attempt_here)
        result.get(propagate=throw)
        return result

    def _attempt_here(self, request: Request, interruptible: Interruptible) -> Any:
        return attempt(self.app, self, request, interruptible)

    # The first three let a call leave out parameters that have defaults.
    @overload
    def delay_many(
        self: _Positional[A, T], calls: Iterable[tuple[A]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[T]]: ...
    @overload
    def delay_many(
        self: _Positional[A, B, T], calls: Iterable[tuple[A, B]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[T]]: ...
    @overload
    def delay_many(
        self: _Positional[A, B, C, T],
        calls: Iterable[tuple[A, B, C]],
        **options: Unpack[SendOptions],
    ) -> list[AsyncResult[T]]: ...
    @overload
    def delay_many(
        self: _Positional[*Ts, T], calls: Iterable[tuple[*Ts]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[T]]: ...
    @overload
    def delay_many(
        self, calls: Iterable[list[Any]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[R]]: ...
    def delay_many(
        self, calls: Iterable[Sequence[Any]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[Any]]:
        """Send one task for each tuple of arguments, far faster than one by one."""
        calls = list(calls)
        for args in calls:
            if isinstance(args, list | tuple):
                self.check_arguments(args, {})
        return self.app.send_many(self.name, ((args, {}) for args in calls), **options)

    async def adelay(self, *args: P.args, **kwargs: P.kwargs) -> AsyncResult[R]:
        """`delay`, without blocking the event loop."""
        return await self.aapply_async(args, kwargs)

    async def aapply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[R]:
        """`apply_async`, without blocking the event loop."""
        return await self.app.asend_task(self.name, *self._checked(args, kwargs), **options)

    def check_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise TypeError if the function cannot be called with these arguments."""
        # Whether arguments fit depends only on their number and their names.
        if (shape := (len(args), *kwargs)) == self._last_checked:
            return
        try:
            self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        self._last_checked = shape

    def s(self, *args: Any, **kwargs: Any) -> Signature:
        """Make a signature. In a workflow, the previous step's result goes in front of `args`."""
        return self.signature(args, kwargs)

    def si(self, *args: P.args, **kwargs: P.kwargs) -> Signature:
        """Make an immutable signature, which does not receive the previous step's result."""
        return self.signature(args, kwargs, immutable=True)

    def signature(
        self,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        immutable: bool = False,
        **options: Unpack[SendOptions],
    ) -> Signature:
        """Make a signature with send options."""
        return self.app.signature(self.name, args, kwargs, immutable, **options)

    def map(self, items: Iterable[Any]) -> Signature:
        """Make a signature of one task that calls this one with each item, and lists the values."""
        return self._over(MAP, list(items))

    def starmap(self, calls: Iterable[Sequence[Any]]) -> Signature:
        """As `map`, with a tuple of arguments for each call."""
        return self._over(STARMAP, list(calls))

    def chunks(self, calls: Iterable[Sequence[Any]], n: int) -> group:
        """Make a group of `starmap` tasks, each with up to `n` of the calls."""
        if n < 1:
            raise ConfigurationError(f"a chunk needs at least 1 call, not {n}")
        calls = list(calls)
        parts = (self.starmap(calls[first : first + n]) for first in range(0, len(calls), n))
        return group(parts, app=self.app)

    def _over(self, builtin: str, items: list[Any]) -> Signature:
        if not self.options.get("acks_late", True) and self.app.conf.task_acks_late:
            raise ConfigurationError(f"{self.name} must not run twice, as {builtin} could make it")
        # To this task's queue, since a worker of the default queue may not have this task.
        options = self.app.message_builder.options_for(self.name, {})
        where = {name: options[name] for name in DESTINATION_OPTIONS if name in options}
        arguments = {"task": self.s().__json__(), "it": items}
        return self.app.signature(builtin, (), arguments, immutable=True, **where)

    def add_to_chord(self, signature: Signature) -> AsyncResult[Any]:
        """Send one more member of this task's chord, whose body then waits for that one too."""
        return join_chord(self.app, self.request.message, signature.__json__())

    def replace(self, signature: Signature) -> NoReturn:
        """End this task. The signature takes over its id, and its place in any workflow."""
        if self.request.called_directly:
            raise ConfigurationError("a task that is called directly cannot be replaced")
        raise Replaced(signature)

    def update_state(
        self, task_id: str | None = None, state: str = "PROGRESS", meta: Any = None
    ) -> None:
        """Store a state for callers to see. Without a task id or a backend, it does nothing."""
        message, backend = self.request.message, self.app.backend
        if backend and (task_id := task_id or message.id):
            serializer = self.app.conf.result_serializer
            value = write_exception(meta, serializer) if isinstance(meta, BaseException) else meta
            result = Result(task_id, state, value, date_done=date_done(state, time.time()))
            backend.store(
                [write_result(result, serializer, message.reply_to, limits=self.app.limits)]
            )

    def AsyncResult(self, task_id: str) -> AsyncResult[R]:
        """The result of the call that has this id."""
        return AsyncResult(self.app, task_id, task_name=self.name)

    def retry(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        exc: BaseException | None = None,
        max_retries: int | None = None,
        **options: Unpack[SendOptions],
    ) -> NoReturn:
        """End this attempt, and have the task run again.

        The retry keeps the message's id, arguments, stamps and other fields (LIFE-020, LIFE-023,
        LIFE-024, FLOW-069).
        When no retries are left, this raises `exc` or MaxRetriesExceededError (LIFE-026).
        """
        check_names(
            "retry option",
            options,
            SendOptions.__annotations__.keys() - {"task_id", "link", "link_error"},
        )
        request = self.request
        if request.delivery is None:
            raise exc or Retry("a task that is called directly cannot be retried")
        limit = self.max_retries if max_retries is None else max_retries
        if limit is not None and request.retries >= limit:
            raise exc or MaxRetriesExceededError(
                f"{self.name}[{request.id}] has used all {limit} of its retries"
            )
        if options.get("eta") is None and options.get("countdown") is None:
            options["countdown"] = self.default_retry_delay
        # The task may have changed its arguments in place, so the message is decoded again.
        attempt = structs.replace(self.app.read(request.delivery), retries=request.retries + 1)
        if args is not None or kwargs is not None:
            attempt = with_arguments(attempt, self.parameters, args, kwargs)
        attempt = apply_options(attempt, options, time.time())
        # Unless the options name another, the retry goes to the queue it came from (LIFE-022).
        route = self.app.router.route(merge_options({"queue": request.delivery.queue}, options))
        send = Send(route, write_task(attempt, self.app.limits))
        check_headers(send.message)
        raise RetryRequested(f"Retry at {attempt.eta}", send, exc)

    def autoretry(self, error: BaseException) -> None:
        """Raise a retry if the task's options ask for one after this error."""
        exempt = (Retry, Ignore, Reject, ArgumentError, *self.options.get("dont_autoretry_for", ()))
        if isinstance(error, tuple(self.options.get("autoretry_for", ()))) and not isinstance(
            error, exempt
        ):
            options = dict(self.options.get("retry_kwargs", {}))
            if (countdown := backoff(self.options, self.request.retries)) is not None:
                options["countdown"] = countdown
            self.retry(exc=error, **options)


class AsyncTask(Task[P, R]):
    """An `async def` task. Its result is what the coroutine returns."""

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:  # type: ignore[override]
        run: Any = self.run
        with self._own_request():
            return await run(*args, **kwargs)  # type: ignore[no-any-return]

    def _attempt_here(self, request: Request, interruptible: Interruptible) -> Any:
        from celery_wire.concurrency import run_in_thread

        return run_in_thread(attempt_async(self.app, self, request, interruptible))


def task_class(base: type[Task[..., Any]], is_async: bool) -> type[Task[..., Any]]:
    """The class of a task with this base."""
    if not (isinstance(base, type) and issubclass(base, Task)):
        raise ConfigurationError(f"a task's base must be a subclass of Task, not {base!r}")
    is_overridden = base.__call__ not in (Task.__call__, AsyncTask.__call__)
    if is_overridden and inspect.iscoroutinefunction(base.__call__) != is_async:
        raise ConfigurationError(
            f"{base.__name__}.__call__ must be `async def` if the task is, and only then"
        )
    if not is_async or issubclass(base, AsyncTask):
        return base
    return AsyncTask if base is Task else type(base.__name__, (base, AsyncTask), {})
