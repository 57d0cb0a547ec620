"""The decorator that makes a task of a function, and keeps its parameters and its return type."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from celery_wire.client.task import AsyncTask, Task
from celery_wire.client.task_options import TaskOptions, check_task_options

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    """The type of `app.task(...)`, which keeps the function's parameters and return type."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class _BindingDecorator(Protocol):
    """The type of `app.task(bind=True)`, which hides the first parameter from callers."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
    ) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> Task[P, R]: ...


class TaskDecorator:
    """What `app.task` and `shared_task` have in common."""

    def _register(self, function: Callable[..., Any], bind: bool, options: TaskOptions) -> Any:
        raise NotImplementedError

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(
        self, /, *, bind: Literal[True], **options: Unpack[TaskOptions]
    ) -> _BindingDecorator: ...
    @overload
    def task(
        self, /, *, bind: Literal[False] = False, **options: Unpack[TaskOptions]
    ) -> _Decorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        bind: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Register a function as a task. With `bind`, its first argument is the task itself."""
        check_task_options(options)
        register = functools.partial(self._register, bind=bind, options=options)
        return register(function) if function else register
