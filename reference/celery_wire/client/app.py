"""`App`, the object that an application creates and registers its tasks with."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import Any, Unpack

from celery_wire.client.builtins import builtin_tasks
from celery_wire.client.canvas import Signature
from celery_wire.client.config_objects import settings_of
from celery_wire.client.custom_commands import CommandRegistrar, CustomCommand
from celery_wire.client.decorator import TaskDecorator
from celery_wire.client.discovery import Packages, discover, import_included
from celery_wire.client.hooks import Hook
from celery_wire.client.producer import Producer
from celery_wire.client.setting_values import SettingValues
from celery_wire.client.shared import shared_tasks
from celery_wire.client.task import Task, task_class
from celery_wire.client.task_names import TaskNames
from celery_wire.client.task_options import TaskOptions, options_of_class
from celery_wire.errors import ConfigurationError
from celery_wire.left_out import left_out
from celery_wire.protocol.schedules import crontab
from celery_wire.protocol.workflows.steps import ACCUMULATE
from celery_wire.settings import load_settings

_RUN_A_WORKER = "run `celery-wire -A proj worker`, or call celery_wire.worker.run_worker(app)"
_AT_IMPORT = "call app.add_periodic_task directly, as an app needs no finalizing"
_NO_KOMBU = "the app keeps its own connections. For other messages, use kombu itself"


@left_out(
    worker_main=_RUN_A_WORKER,
    start=_RUN_A_WORKER,
    Worker=_RUN_A_WORKER,
    Task="subclass celery_wire.Task, and pass that as base= or as App(task_cls=...)",
    register_task="use @app.task(base=...) on a function",
    on_after_configure=_AT_IMPORT,
    on_after_finalize=_AT_IMPORT,
    finalize="use app.import_tasks()",
    config_from_envvar="use app.config_from_object(os.environ[...])",
    current_task="use app.current_request",
    GroupResult="use app.restore_group(id)",
    steps="use the hooks app.on_worker_ready and app.on_worker_stop",
    connection=_NO_KOMBU,
    connection_for_read=_NO_KOMBU,
    connection_for_write=_NO_KOMBU,
    pool=_NO_KOMBU,
    producer_pool=_NO_KOMBU,
)
class App(Producer, TaskDecorator):
    """An application: a producer that also defines tasks, hooks, commands and periodic tasks.

    It connects only when it has to. It can be shared by threads, and used on both sides of a fork.
    `task_cls` is the base class of each task that names none.
    """

    def __init__(
        self,
        main: str | None = None,
        broker: str | None = None,
        backend: str | None = None,
        *,
        task_cls: type[Task[..., Any]] = Task,
        **settings: Unpack[SettingValues],
    ) -> None:
        urls = {"broker_url": broker, "result_backend": backend}
        self._given = {name: url for name, url in urls.items() if url is not None} | dict(settings)
        self._from_object: dict[str, Any] = {}
        super().__init__(main, load_settings(self._given))
        self.tasks: dict[str, Task[..., Any]] = {}
        """The registered tasks, by name."""
        self._names = TaskNames()
        self._task_cls = task_cls
        self._searches: list[tuple[Packages, str]] = []
        self.commands: dict[str, CustomCommand] = {}
        self.control_command = CommandRegistrar("control", self.commands)
        """A decorator that adds a remote control command which changes something."""
        self.inspect_command = CommandRegistrar("inspect", self.commands)
        """A decorator that adds a remote control command which only reports."""
        self.on_worker_ready: Hook[[]] = Hook()
        """Called once, before a worker starts its first task."""
        self.on_worker_stop: Hook[[]] = Hook()
        """Called once, when a worker has stopped."""
        self.on_process_start: Hook[[]] = Hook()
        """Called in each pool process before its first task: the place to open connections."""
        self.on_process_stop: Hook[[]] = Hook()
        """Called in each pool process after its last task."""
        self.process_index = 0
        """The number of this pool process from 1, which its replacement keeps. Elsewhere, 0."""
        self.periodic: list[tuple[str, dict[str, Any]]] = []
        for name, function in builtin_tasks(self).items():
            self.task(name=name, base=Task)(function)
        # Only the others run the app's code, which may not be safe to start twice.
        self.tasks[ACCUMULATE].options["acks_late"] = True
        shared_tasks.add_app(self)

    def configure(self, **settings: Unpack[SettingValues]) -> None:
        """Change settings. Call it before the app sends a task or starts a worker."""
        self._reconfigure(self._from_object, self._given | dict(settings))

    def config_from_object(self, source: object, namespace: str | None = None) -> None:
        """Take settings from a module, a class, a mapping, or a name such as "proj.settings".

        With `namespace="CELERY"`, `broker_url` is read from `CELERY_BROKER_URL`, and so on. What
        was given to `App` or to `configure` comes first.
        """
        self._reconfigure(settings_of(source, namespace), self._given)

    def _reconfigure(self, from_object: dict[str, Any], given: dict[str, Any]) -> None:
        conf = load_settings(from_object | given)
        self._from_object, self._given = from_object, given
        self.close()
        self._use_settings(conf)
        self._send_options.update({name: task.send_options for name, task in self.tasks.items()})

    def autodiscover_tasks(
        self, packages: Packages | None = None, related_name: str = "tasks"
    ) -> None:
        """Have `import_tasks` import the module `tasks` of each of these packages that has one.

        `packages` can be a function that returns them.
        """
        if packages is None or isinstance(packages, str):
            raise ConfigurationError('autodiscover_tasks needs a list, such as ["proj.shop"]')
        self._searches.append((packages if callable(packages) else list(packages), related_name))

    def import_tasks(self) -> None:
        """Import the modules of `include` and `autodiscover_tasks`, as a worker and beat do."""
        for name in self.conf.include:
            import_included(name)
        for packages, related_name in self._searches:
            discover(packages, related_name)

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

    def _register(self, function: Callable[..., Any], bind: bool, options: TaskOptions) -> Any:
        module = function.__module__
        module = self.main or module if module == "__main__" else module
        name = options.get("name") or f"{module}.{function.__name__}"
        self._names.take(name, function)
        base = options.get("base", self._task_cls)
        kind = task_class(base, inspect.iscoroutinefunction(function))
        self.tasks[name] = kind(self, function, name, bind, options_of_class(base) | options)
        self._send_options[name] = self.tasks[name].send_options
        return self.tasks[name]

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
