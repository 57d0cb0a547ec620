"""An App that stands in for a Celery app."""

from functools import cached_property
from typing import Any

from celery.backends.base import DisabledBackend

from celery_wire.backends import Backend
from celery_wire.beat.base import Beat, BeatOptions
from celery_wire.client.app import App
from celery_wire.compat.celery import conf, routing
from celery_wire.compat.celery.backend import CeleryBackend
from celery_wire.compat.celery.beat import CeleryBeat
from celery_wire.compat.celery.runtime import CeleryRuntime
from celery_wire.protocol.routing import DESTINATION_OPTIONS
from celery_wire.worker.runtime import TaskRuntime

_TASK_OPTIONS = ("time_limit", "soft_time_limit", *DESTINATION_OPTIONS, "priority", "expires")


class CeleryApp(App):
    """Has the Celery app's settings, queues and tasks in our terms."""

    def __init__(self, celery: Any, with_tasks: bool) -> None:
        self.celery = celery
        if with_tasks:  # First, as the modules of its tasks can change its settings.
            _import_modules(celery)
            conf.refuse_unsafe(celery)
        super().__init__(celery.main, **conf.translate(celery))
        self.router = routing.CeleryRouter(celery)
        if with_tasks:
            self._register_tasks()

    @cached_property
    def runtime(self) -> TaskRuntime:
        return CeleryRuntime(self.celery, self)

    @cached_property
    def backend(self) -> Backend | None:
        _import_modules(self.celery)  # A backend can be made of Django's models.
        is_disabled = isinstance(self.celery.backend, DisabledBackend)
        return None if is_disabled else CeleryBackend(self.celery)

    def _register_tasks(self) -> None:
        celery = self.celery
        for name, task in celery.tasks.items():
            options = {o: value for o in _TASK_OPTIONS if (value := getattr(task, o, None))}
            for option in options.keys() & {"queue", "exchange"}:
                options[option] = getattr(options[option], "name", options[option])
            if task.rate_limit and not celery.conf.worker_disable_rate_limits:
                options["rate_limit"] = task.rate_limit
            options |= {"acks_late": bool(task.acks_late), "ignore_result": task.ignore_result}
            self.task(name=name, **options)(_caller(task))

    def make_beat(self, options: BeatOptions) -> Beat:
        return CeleryBeat(self.celery, self, options)


def _import_modules(celery: Any) -> None:
    """As Celery's worker does, and only once. For Django, this sets it up."""
    celery.set_current()
    celery.set_default()
    celery.loader.init_worker()
    celery.finalize()


def _caller(task: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return task(*args, **kwargs)

    call.__module__ = type(task).__module__
    return call
