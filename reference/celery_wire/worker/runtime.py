"""How one kind of app runs its tasks and stores their outcomes. A Celery app brings its own."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from celery_wire.backends.nonblocking import AsyncChords, AsyncResults, AsyncRpcResults, Publish
from celery_wire.brokers.nonblocking import Offload
from celery_wire.client.app import App
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.worker.io.effects import EffectRunner
from celery_wire.worker.io.outcome_store import NativeOutcomeStore, OutcomeStore
from celery_wire.worker.io.retry import Retry
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.pool.child.executor import NativeExecutor


class Facilities(Struct, frozen=True):
    """What the worker offers an OutcomeStore to do its work with."""

    publish: Publish
    offload: Offload
    retry: Retry
    # Calls one of the runtime's `backend_calls`, by name, in the service child.
    call_service: Callable[..., Awaitable[Any]]


class TaskRuntime(Protocol):
    """`policies` is the core's own mapping, so it follows control commands."""

    def prepare(self, hostname: str) -> None:
        """Called once, before any process is forked. It may run the app's code."""

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor: ...

    def service_started(self) -> None:
        """Called in the service child, before anything else."""

    def has_ready_hooks(self) -> bool:
        """Whether the app's own code may start something in the service child."""

    def backend_calls(self, hostname: str) -> Mapping[str, Callable[..., Any]]: ...

    def outcome_store(self, policies: Mapping[str, Policy], using: Facilities) -> OutcomeStore: ...


@runtime_checkable
class HasRuntime(Protocol):
    """An app that is not a native one."""

    runtime: TaskRuntime


class NativeRuntime:
    """The TaskRuntime interface for our own apps."""

    def __init__(self, app: App) -> None:
        self._app = app

    def prepare(self, hostname: str) -> None:
        """There is nothing to prepare."""

    def executor(self, hostname: str, policies: Mapping[str, Policy]) -> Executor:
        return NativeExecutor(self._app, self._outcomes(policies), hostname)

    def service_started(self) -> None:
        """Our connections know which process they belong to."""

    def has_ready_hooks(self) -> bool:
        return bool(self._app.on_worker_ready.functions)

    def backend_calls(self, hostname: str) -> Mapping[str, Callable[..., Any]]:
        return {}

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
        return Outcomes(policies, app.message_builder, serializer, has_chords)


def runtime_of(app: App) -> TaskRuntime:
    return app.runtime if isinstance(app, HasRuntime) else NativeRuntime(app)
