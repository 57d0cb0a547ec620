"""An App that stands in for a Celery app."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from celery import signals
from celery.app.trace import setup_worker_optimizations
from celery.backends.base import DisabledBackend

from celery_wire.backends import Backend
from celery_wire.client.app import App
from celery_wire.compat.celery import conf, routing
from celery_wire.compat.celery.backend import CeleryBackend
from celery_wire.compat.celery.execution import CeleryExecutor, CeleryOutcomes
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.routing import DESTINATION_OPTIONS
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.worker.pool.child.base import Execute
from celery_wire.worker.runtime import TaskRuntime

logger = logging.getLogger(__name__)

_TASK_OPTIONS = ("time_limit", "soft_time_limit", *DESTINATION_OPTIONS, "priority", "expires")


@dataclass(eq=False)
class _Sender:
    """What the handlers of worker signals get in place of Celery's worker."""

    app: Any
    hostname: str
    pool_cls: Any


class CeleryApp(App, TaskRuntime):
    def __init__(self, celery: Any, with_tasks: bool) -> None:
        self.celery = celery
        if with_tasks:  # First, as the modules of its tasks can change its settings.
            _import_modules(celery)
            _refuse_unsafe(celery)
        super().__init__(celery.main, **conf.translate(celery))
        self.router = routing.CeleryRouter(celery)
        if with_tasks:
            self._register_tasks()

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
        self.periodic += routing.periodic_entries(celery)

    def prepare_worker(self, hostname: str) -> None:
        celery = self.celery
        # Our worker logs each outcome itself. Celery's records of those carry `data`.
        tracer_logger = logging.getLogger("celery.app.trace")
        tracer_logger.setLevel(logging.WARNING)
        tracer_logger.addFilter(lambda record: not hasattr(record, "data"))
        root = logging.getLogger()
        how = {"loglevel": root.level, "logfile": None, "format": "", "colorize": False}
        if not signals.setup_logging.send(sender=None, **how):
            signals.after_setup_logger.send(sender=None, logger=root, **how)
            task_logger = logging.getLogger("celery.task")
            signals.after_setup_task_logger.send(sender=None, logger=task_logger, **how)
        # Retries and next steps are sent by Celery's producer, and must not be lost either.
        # Changed in place, as a name with the app's namespace hides one that is assigned.
        celery.conf.broker_transport_options = dict(celery.conf.broker_transport_options or {})
        celery.conf.broker_transport_options.setdefault("confirm_publish", True)
        as_read = conf.snapshot(celery)
        worker = _Sender(celery, hostname, _pool_class(self))
        signals.celeryd_init.send(sender=hostname, instance=worker, conf=celery.conf, options={})
        signals.worker_init.send(sender=worker)
        signals.celeryd_after_setup.send(sender=hostname, instance=worker, conf=celery.conf)
        _refuse_unsafe(celery)
        too_late = [
            f"{name}, as a signal's handler changed it"
            for name, value in conf.snapshot(celery).items()
            if value != as_read.get(name)
        ]
        for setting in (*conf.ignored_settings(celery), *too_late):
            logger.warning("Not honoured from the Celery app: %s", setting)
        setup_worker_optimizations(celery, hostname)
        self.on_worker_ready(partial(routing.declare_delayed_delivery, celery))
        self.on_worker_ready(partial(signals.worker_ready.send, worker))
        self.on_worker_stop(partial(signals.worker_shutdown.send, worker))

    def endings(self, app: App, policies: Mapping[str, Policy], hostname: str) -> Outcomes:
        serializer = "json" if self.backend else None
        return CeleryOutcomes(
            policies, self.message_builder, serializer, False, self.celery, hostname
        )

    def executor(self, app: App, endings: Outcomes, hostname: str) -> Execute:
        return CeleryExecutor(self.celery, self, hostname)

    def check_beat(self) -> None:
        if self.celery.conf.beat_scheduler != "celery.beat:PersistentScheduler":
            raise ConfigurationError(
                "beat_scheduler: we send only what is in beat_schedule, so keep Celery's beat"
            )
        if not (self.celery.conf.timezone or self.celery.conf.enable_utc):
            raise ConfigurationError("enable_utc: it is off, so name the zone in `timezone`")


def _import_modules(celery: Any) -> None:
    """As Celery's worker does, and only once. For Django, this sets it up."""
    celery.set_current()
    celery.set_default()
    celery.loader.init_worker()
    celery.finalize()


def _refuse_unsafe(celery: Any) -> None:
    if unsafe := list(conf.unsafe_settings(celery)):
        raise ConfigurationError(f"this Celery app cannot be run safely. {'; '.join(unsafe)}")


def _caller(task: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return task(*args, **kwargs)

    call.__module__ = type(task).__module__
    return call


def _pool_class(app: App) -> Any:
    """Django's set-up asks which pool runs, to know whether to close its connections."""
    from celery.concurrency import get_implementation

    return get_implementation("prefork" if app.conf.worker_pool == "solo" else app.conf.worker_pool)
