"""The TaskRuntime interface for a Celery app."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from celery_wire.brokers.urls import REDIS_SCHEMES
from celery_wire.client.app import App
from celery_wire.compat.celery import interception, routing
from celery_wire.compat.celery.execution import CeleryExecutor
from celery_wire.compat.celery.extensions import CeleryExtensions, starts_things
from celery_wire.compat.celery.outcomes import BackendCalls, CeleryOutcomeStore
from celery_wire.compat.celery.relay import Relay
from celery_wire.compat.celery.service import panel
from celery_wire.compat.celery.service.calls import ServiceCalls
from celery_wire.protocol.policy import Policy
from celery_wire.worker.extensions import Extensions
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.options import WorkerOptions
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.service.child import ServiceWork
from celery_wire.worker.service.hooks import LOAD_MODULE, hooks_of, import_module


class CeleryRuntime:
    """Celery's tracer runs each task, and the app's own backend stores each outcome."""

    def __init__(self, worker: Any, app: App, options: WorkerOptions) -> None:
        """`worker` is Celery's own Worker, built and not started."""
        self.options = options
        self._worker, self._celery, self._app = worker, worker.app, app
        is_on_redis = (app.conf.broker_url or "").partition(":")[0] in REDIS_SCHEMES
        self._relay = Relay(app.broker if is_on_redis else None)
        self._calls = ServiceCalls(worker, app)
        interception.install(self._celery)
        panel.hide_beat_arguments()
        app.on_worker_ready(partial(routing.declare_delayed_delivery, self._celery))
        app.on_worker_stop(self._calls.stop)

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor:
        return CeleryExecutor(
            self._celery, self._app, self._relay.client, hostname, self._calls.stop_worker
        )

    def service_work(self, hostname: str) -> ServiceWork:
        calls = self._calls
        backend_calls = BackendCalls(self._celery, self._relay.client, self._app.limits, hostname)
        return ServiceWork(
            hooks_of(self._app, hostname) | calls.in_turn() | {LOAD_MODULE: self._load_module},
            backend_calls.by_name() | calls.side_by_side(),
            calls.process_started,
            calls.process_ending,
            calls.start.__name__,
        )

    def stops_in_service(self) -> bool:
        return starts_things(self._worker)

    def extensions(self, using: Facilities) -> Extensions:
        return CeleryExtensions(self._app, using, self._worker, self.options)

    def outcome_store(self, policies: Mapping[str, Policy], using: Facilities) -> OutcomeStore:
        backend = self._app.backend
        return CeleryOutcomeStore(using, self._relay, can_read=bool(backend and backend.shared))

    def _load_module(self, name: str, reload: bool) -> None:
        import_module(name, reload)
        interception.build_tracers(self._celery, self._worker.hostname, self._celery.tasks)
