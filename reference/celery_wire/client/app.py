"""`App`, the object that an application creates and registers its tasks with."""

import inspect
from collections.abc import Callable, Coroutine
from datetime import timedelta
from types import ModuleType
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from celery_wire.client.builtins import builtin_tasks
from celery_wire.client.canvas import Signature
from celery_wire.client.custom_commands import CommandRegistrar, CustomCommand
from celery_wire.client.hooks import Hook
from celery_wire.client.producer import Producer
from celery_wire.client.request import Request
from celery_wire.client.task import AsyncTask, Task
from celery_wire.client.task_names import TaskNames
from celery_wire.client.task_options import TaskOptions, check_task_options
from celery_wire.protocol.schedules import crontab
from celery_wire.protocol.workflows.steps import ACCUMULATE
from celery_wire.settings import load_settings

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


class App(Producer):
    """An application: a producer that also defines tasks, hooks, commands and periodic tasks.

    It connects only when it has to. It can be shared by threads, and used on both sides of a fork.
    """

    def __init__(
        self,
        main: str | None = None,
        broker: str | None = None,
        backend: str | None = None,
        **settings: Any,
    ) -> None:
        conf = load_settings({"broker_url": broker, "result_backend": backend, **settings})
        super().__init__(main, conf)
        self.tasks: dict[str, Task[..., Any]] = {}
        self._names = TaskNames()
        self.commands: dict[str, CustomCommand] = {}
        self.control_command = CommandRegistrar("control", self.commands)
        self.inspect_command = CommandRegistrar("inspect", self.commands)
        self.on_worker_ready: Hook[[]] = Hook()
        self.on_worker_stop: Hook[[]] = Hook()
        self.on_process_start: Hook[[]] = Hook()
        self.on_process_stop: Hook[[]] = Hook()
        self.before_task: Hook[[Request]] = Hook()
        # The second argument is the exception that ended the attempt, if any.
        self.after_task: Hook[[Request, BaseException | None]] = Hook()
        # The number of this pool process, from 1, or 0 outside the pool. A process that replaces
        # another takes its number.
        self.process_index = 0
        self.periodic: list[tuple[str, dict[str, Any]]] = []
        for name, function in builtin_tasks(self).items():
            # Only the others run the app's code, which may not be safe to start twice.
            self.task(name=name, acks_late=name == ACCUMULATE or conf.task_acks_late)(function)

    @property
    def user_tasks(self) -> dict[str, Task[..., Any]]:
        """The registered tasks by name, without built-in ones such as `celery.accumulate`."""
        return {name: task for name, task in self.tasks.items() if not name.startswith("celery.")}

    @property
    def task_names(self) -> list[str]:
        """The names of `user_tasks`."""
        return list(self.user_tasks)

    def register_tasks_of(self, module: ModuleType) -> None:
        """For a module that a running worker has just imported."""
        # Reloading the app's own module makes a second app, which has the new tasks.
        self.tasks |= {v.name: v for v in vars(module).values() if issubclass(type(v), Task)}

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

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            module = function.__module__
            module = self.main or module if module == "__main__" else module
            name = options.get("name") or f"{module}.{function.__name__}"
            self._names.take(name, function)
            kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
            self.tasks[name] = kind(self, function, name, bind, options)
            self._send_options[name] = self.tasks[name].send_options
            return self.tasks[name]

        return register(function) if function else register

    def add_periodic_task(
        self,
        schedule: float | timedelta | str | crontab,
        signature: Signature,
        name: str | None = None,
        catch_up: bool = True,
    ) -> None:
        """Have beat send `signature` on a schedule.

        With `catch_up`, one run makes up for the ticks that were missed while no beat was running.
        """
        fields = {"task": signature, "schedule": schedule, "catch_up": catch_up}
        self.periodic.append((name or repr(signature), fields))
