"""`shared_task`: a task of a module that does not know which app will use it."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from celery_wire.client.decorator import TaskDecorator
from celery_wire.client.request import Request
from celery_wire.client.task_options import TaskOptions
from celery_wire.errors import ConfigurationError


class _App(Protocol):
    @property
    def current_request(self) -> Request | None: ...

    def _register(self, function: Callable[..., Any], bind: bool, options: TaskOptions) -> Any: ...


class _SharedTask:
    """Stands for the task of the app that is running a task, or else of the newest app."""

    def __init__(self, function: Callable[..., Any], bind: bool, options: TaskOptions) -> None:
        functools.update_wrapper(self, function)
        self._definition = function, bind, options
        # By the id of the app, which holds the task, so that neither is kept alive from here.
        self._tasks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add_to(self, app: _App) -> None:
        self._tasks[id(app)] = app._register(*self._definition)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._task()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._task(), name)

    def _task(self) -> Any:
        if not (tasks := list(self._tasks.values())):
            name = self._definition[0].__name__
            raise ConfigurationError(f"the shared task {name} needs an app: import yours first")
        return next((task for task in tasks if task.app.current_request), tasks[-1])


class _SharedTasks(TaskDecorator):
    def __init__(self) -> None:
        self._tasks: list[_SharedTask] = []
        self._apps: weakref.WeakValueDictionary[int, _App] = weakref.WeakValueDictionary()

    def add_app(self, app: _App) -> None:
        """Give the app every shared task, those that are defined later too."""
        self._apps[id(app)] = app
        for task in self._tasks:
            task.add_to(app)

    def _register(self, function: Callable[..., Any], bind: bool, options: TaskOptions) -> Any:
        task = _SharedTask(function, bind, options)
        for app in list(self._apps.values()):
            task.add_to(app)
        self._tasks.append(task)
        return task


shared_tasks = _SharedTasks()
shared_task = shared_tasks.task
"""As `app.task`, but the task is added to every app. It is sent through the newest one."""
