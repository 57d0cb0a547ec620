"""How one kind of app runs its tasks and stores their outcomes. A Celery app brings its own."""

from collections.abc import Mapping
from typing import Protocol

from celery_wire.backends.nonblocking import AsyncChords, AsyncResults, AsyncRpcResults, Publish
from celery_wire.client.app import App
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.worker.extensions import Extensions
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.io.effects import EffectRunner
from celery_wire.worker.io.outcome_store import NativeOutcomeStore, OutcomeStore
from celery_wire.worker.options import WorkerOptions
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.pool.child.executor import NativeExecutor
from celery_wire.worker.service.child import ServiceWork
from celery_wire.worker.service.hooks import hooks_of


class TaskRuntime(Protocol):
    """`policies` is the core's own mapping, so it follows control commands."""

    options: WorkerOptions

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor: ...

    def service_work(self, hostname: str) -> ServiceWork: ...

    def stops_in_service(self) -> bool:
        """Whether the stop hooks belong in the service child, where things may have started."""

    def extensions(self, using: Facilities) -> Extensions: ...

    def outcome_store(self, policies: Mapping[str, Policy], using: Facilities) -> OutcomeStore: ...


class NativeRuntime:
    """The TaskRuntime interface for our own apps."""

    def __init__(self, app: App) -> None:
        self.options = WorkerOptions()
        self._app = app

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor:
        return NativeExecutor(self._app, self._outcomes(policies), hostname)

    def service_work(self, hostname: str) -> ServiceWork:
        return ServiceWork(hooks_of(self._app, hostname))

    def stops_in_service(self) -> bool:
        return bool(self._app.on_worker_ready.functions)

    def extensions(self, using: Facilities) -> Extensions:
        return Extensions(self._app, using)

    def outcome_store(self, policies: Mapping[str, Policy], using: Facilities) -> OutcomeStore:
        results, chords = self.open_backend(using.publish)
        outcomes = self._outcomes(policies)
        effects = EffectRunner(outcomes, results, chords, using.publish, using.offload, using.retry)
        return NativeOutcomeStore(outcomes, results, effects, using.retry, self._app.conf)

    def open_backend(self, publish: Publish) -> tuple[AsyncResults, AsyncChords | None]:
        conf, backend = self._app.conf, self._app.backend
        if not (backend and backend.shared and conf.result_backend):
            return AsyncRpcResults(publish, conf.result_serializer), None
        from celery_wire.backends.redis.async_backend import AsyncRedisBackend

        redis = AsyncRedisBackend(conf.result_backend, conf)
        return redis, redis

    def _outcomes(self, policies: Mapping[str, Policy]) -> Outcomes:
        app = self._app
        serializer = app.conf.result_serializer if app.backend else None
        has_chords = bool(app.backend and app.backend.chords)
        return Outcomes(
            policies, app.message_builder, serializer, has_chords, app.inherited_headers
        )
