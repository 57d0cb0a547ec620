"""A task: a registered function, with the methods that send, retry and replace it."""

import functools
import inspect
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, Unpack

from msgspec import structs

from celery_wire.client.annotations import Annotations, signature_of
from celery_wire.client.canvas import Signature, group
from celery_wire.client.producer import Producer
from celery_wire.client.publishing import join_chord
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.task_options import TaskOptions, backoff
from celery_wire.client.waiting import in_thread
from celery_wire.errors import (
    ArgumentError,
    ConfigurationError,
    Ignore,
    MaxRetriesExceededError,
    Reject,
    Retry,
)
from celery_wire.protocol.control.commands import seconds_between_starts
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.options import SendOptions, apply_options
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Result, date_done, write_result
from celery_wire.protocol.routing import DESTINATION_OPTIONS, Send, merge_options
from celery_wire.protocol.task import TaskMessage, check_headers, write_task
from celery_wire.protocol.workflows.steps import MAP, STARMAP
from celery_wire.settings import check_names

P = ParamSpec("P")
R = TypeVar("R")


class RetryRequested(Retry):
    """Carries the next attempt to the worker, which sends it before it acknowledges this one."""

    def __init__(self, when: str, send: Send, exc: BaseException | None) -> None:
        super().__init__(when)
        self.send = send
        self.exc = exc


class Replaced(Ignore):
    """Carries the replacement to the worker, which sends it before it acknowledges this task."""

    def __init__(self, signature: Signature) -> None:
        super().__init__("replaced")
        self.signature = signature


class Task(Generic[P, R]):
    """A function that is registered with an app.

    Call it to run it here, or `delay` it to send it.
    """

    def __init__(
        self, app: Producer, function: Callable[..., R], name: str, bind: bool, options: TaskOptions
    ) -> None:
        functools.update_wrapper(self, function)
        self.app = app
        self.name = name
        self.options = options
        self.bound = bind
        self.run: Callable[P, R] = functools.partial(function, self) if bind else function
        self.max_retries = options.get("max_retries", 3)
        self.default_retry_delay = options.get("default_retry_delay", 180)
        self.ignore_result = options.get("ignore_result", app.conf.task_ignore_result)
        self._last_checked: tuple[object, ...] = ()
        self.parameters = signature_of(self.run)
        self.annotations = Annotations(function, self.parameters, options.get("validate", False))
        self.send_options = {
            **{key: value for key, value in options.items() if key in SendOptions.__annotations__},
            "ignore_result": self.ignore_result,
        }

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run here and now, as a plain function."""
        with self.app.running(Request()):
            return self.run(*args, **kwargs)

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
            time_limit=options.get("time_limit") or conf.task_time_limit,
            soft_time_limit=options.get("soft_time_limit") or conf.task_soft_time_limit,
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
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        if isinstance(args, list | tuple) and isinstance(kwargs, Mapping):
            self.check_arguments(args, kwargs)
        return self.app.send_task(self.name, args, kwargs, **options)

    def delay_many(
        self, calls: Iterable[Sequence[Any]], **options: Unpack[SendOptions]
    ) -> list[AsyncResult[R]]:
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
        return await in_thread(self.apply_async, args, kwargs, **options)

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

    def si(self, *args: Any, **kwargs: Any) -> Signature:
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

        The retry keeps the message's id, arguments and other fields (LIFE-020, LIFE-023, LIFE-024).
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
            attempt = self._with_arguments(attempt, args, kwargs)
        attempt = apply_options(attempt, options, time.time())
        # Unless the options name another, the retry goes to the queue it came from (LIFE-022).
        route = self.app.router.route(merge_options({"queue": request.delivery.queue}, options))
        send = Send(route, write_task(attempt, self.app.limits))
        check_headers(send.message)
        raise RetryRequested(f"Retry at {attempt.eta}", send, exc)

    def _with_arguments(
        self, task: TaskMessage, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
    ) -> TaskMessage:
        """A new argument replaces an old one, whichever of them is given by position."""
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [p.name for p in self.parameters.parameters.values() if p.kind in kinds]
        if args is None:
            given = dict(kwargs or {})
            args = [given.pop(name, old) for name, old in zip(names, task.args, strict=False)]
            args, kwargs = [*args, *task.args[len(names) :]], given
        elif kwargs is None:
            kwargs = {k: v for k, v in task.kwargs.items() if k not in names[: len(args)]}
        shown = {} if task.hides_arguments else {"argsrepr": None, "kwargsrepr": None}
        return structs.replace(task, args=list(args), kwargs=dict(kwargs or {}), **shown)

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
        with self.app.running(Request()):
            return await run(*args, **kwargs)  # type: ignore[no-any-return]
