"""The TaskRuntime interface for a Celery app."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from celery import signals
from celery.app.trace import setup_worker_optimizations

from celery_wire.brokers.urls import REDIS_SCHEMES
from celery_wire.client.app import App
from celery_wire.compat.celery import conf, interception, routing
from celery_wire.compat.celery.execution import CeleryExecutor, drop_inherited_connections
from celery_wire.compat.celery.outcomes import BackendCalls, CeleryOutcomeStore
from celery_wire.compat.celery.relay import Relay
from celery_wire.protocol.policy import Policy
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.runtime import Facilities

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Sender:
    """What the handlers of worker signals get in place of Celery's worker."""

    app: Any
    hostname: str
    pool_cls: Any


class CeleryRuntime:
    """Celery's tracer runs each task, and the app's own backend stores each outcome."""

    def __init__(self, celery: Any, app: App) -> None:
        self._celery = celery
        self._app = app
        is_on_redis = (app.conf.broker_url or "").partition(":")[0] in REDIS_SCHEMES
        self._relay = Relay(app.broker if is_on_redis else None)

    def prepare(self, hostname: str) -> None:
        celery = self._celery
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
        as_read = conf.snapshot(celery)
        worker = _Sender(celery, hostname, _pool_class(self._app))
        signals.celeryd_init.send(sender=hostname, instance=worker, conf=celery.conf, options={})
        signals.worker_init.send(sender=worker)
        signals.celeryd_after_setup.send(sender=hostname, instance=worker, conf=celery.conf)
        conf.refuse_unsafe(celery)
        too_late = [
            f"{name}, as a signal's handler changed it"
            for name, value in conf.snapshot(celery).items()
            if value != as_read.get(name)
        ]
        for setting in (*conf.ignored_settings(celery), *too_late):
            logger.warning("Not honoured from the Celery app: %s", setting)
        setup_worker_optimizations(celery, hostname)
        interception.install(celery)
        self._app.on_worker_ready(partial(routing.declare_delayed_delivery, celery))
        self._app.on_worker_ready(partial(signals.worker_ready.send, worker))
        self._app.on_worker_stop(partial(signals.worker_shutdown.send, worker))

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor:
        return CeleryExecutor(self._celery, self._app, self._relay.client, hostname)

    def service_started(self) -> None:
        drop_inherited_connections()

    def has_ready_hooks(self) -> bool:
        return bool(signals.worker_ready.receivers)

    def backend_calls(self, hostname: str) -> Mapping[str, Callable[..., Any]]:
        return BackendCalls(self._celery, self._relay.client, self._app.limits, hostname).by_name()

    def outcome_store(self, policies: Mapping[str, Policy], using: Facilities) -> OutcomeStore:
        backend = self._app.backend
        return CeleryOutcomeStore(using, self._relay, can_read=bool(backend and backend.shared))


def _pool_class(app: App) -> Any:
    """Django's set-up asks which pool runs, to know whether to close its connections."""
    from celery.concurrency import get_implementation

    return get_implementation("prefork" if app.conf.worker_pool == "solo" else app.conf.worker_pool)
