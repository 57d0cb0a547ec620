"""A function that workers can run."""

import functools
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, TypeVar, Unpack

from msgspec import structs

from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.task_options import TaskOptions, backoff
from celery_wire.errors import Ignore, MaxRetriesExceededError, Reject, Retry
from celery_wire.protocol.options import SendOptions, apply_options
from celery_wire.protocol.routing import Send, merge_options
from celery_wire.protocol.task import write_task
from celery_wire.settings import check_names

if TYPE_CHECKING:
    from celery_wire.client.app import App

P = ParamSpec("P")
R = TypeVar("R")


class RetryRequested(Retry):
    """Carries the next attempt to the worker, which sends it before it acknowledges this one."""

    def __init__(self, when: str, send: Send, exc: BaseException | None) -> None:
        super().__init__(when)
        self.send = send
        self.exc = exc


class Task(Generic[P, R]):
    def __init__(
        self, app: "App", function: Callable[..., R], name: str, bind: bool, options: TaskOptions
    ) -> None:
        functools.update_wrapper(self, function)
        self.app = app
        self.name = name
        self.options = options
        self.run: Callable[P, R] = functools.partial(function, self) if bind else function
        self.max_retries = options.get("max_retries", 3)
        self.default_retry_delay = options.get("default_retry_delay", 180)
        self.ignore_result = options.get("ignore_result", app.conf.task_ignore_result)
        self._parameters = inspect.signature(self.run)
        self._send_options = {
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
        return self.app.current_request or Request()

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> AsyncResult[R]:
        return self.apply_async(args, kwargs)

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncResult[R]:
        args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
        if isinstance(args, list | tuple) and isinstance(kwargs, Mapping):
            try:
                self._parameters.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}: {error}") from None
        merged = merge_options(self._send_options, options)
        return self.app.send_task(self.name, args, kwargs, **merged)

    def AsyncResult(self, task_id: str) -> AsyncResult[R]:
        return AsyncResult(self.app, task_id)

    def retry(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        exc: BaseException | None = None,
        max_retries: int | None = None,
        **options: Unpack[SendOptions],
    ) -> NoReturn:
        """End this attempt, and have the task run again. Out of retries, it raises `exc`."""
        check_names("retry option", options, SendOptions.__annotations__.keys() - {"task_id"})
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
        # The task may have changed its arguments in place, so they are read afresh.
        attempt = structs.replace(self.app.read(request.delivery), retries=request.retries + 1)
        if args is not None:
            attempt = structs.replace(attempt, args=list(args), argsrepr=None)
        if kwargs is not None:
            attempt = structs.replace(attempt, kwargs=dict(kwargs), kwargsrepr=None)
        attempt = apply_options(attempt, options, time.time())
        route = self.app.router.route(merge_options({"queue": request.delivery.queue}, options))
        raise RetryRequested(f"Retry at {attempt.eta}", Send(route, write_task(attempt)), exc)

    def run_with_autoretry(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
        run: Callable[..., R] = self.run
        try:
            return run(*args, **kwargs)
        except tuple(self.options.get("autoretry_for", ())) as error:
            exempt = (Retry, Ignore, Reject, *self.options.get("dont_autoretry_for", ()))
            if isinstance(error, exempt):
                raise
            options = dict(self.options.get("retry_kwargs", {}))
            if (countdown := backoff(self.options, self.request.retries)) is not None:
                options["countdown"] = countdown
            self.retry(exc=error, **options)
