"""How tasks are run and ended. A Celery app brings an engine of its own."""

from collections.abc import Mapping

from celery_wire.client.app import App
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.worker.execute import Executor
from celery_wire.worker.pool.child.base import Execute


class TaskRuntime:
    def prepare_worker(self, hostname: str) -> None:
        """Called once, before any process is forked."""

    def endings(self, app: App, policies: Mapping[str, Policy], hostname: str) -> Outcomes:
        serializer = app.conf.result_serializer if app.backend else None
        has_chords = bool(app.backend and app.backend.chords)
        return Outcomes(policies, app.message_builder, serializer, has_chords)

    def executor(self, app: App, endings: Outcomes, hostname: str) -> Execute:
        return Executor(app, endings, hostname)


def runtime_of(app: App) -> TaskRuntime:
    return app if isinstance(app, TaskRuntime) else TaskRuntime()
