"""How tasks are run and ended. A Celery app brings an engine of its own."""

from collections.abc import Mapping

from celery_wire.client.app import App
from celery_wire.worker.endings import Endings
from celery_wire.worker.execute import Executor
from celery_wire.worker.hosts.base import Execute
from celery_wire.worker.job import Policy


class Engine:
    def prepare_worker(self, hostname: str) -> None:
        """Called once, before any process is forked."""

    def check_beat(self) -> None:
        """Raises ConfigurationError if periodic tasks would not be sent as the app means them."""

    def endings(self, app: App, policies: Mapping[str, Policy], hostname: str) -> Endings:
        serializer = app.conf.result_serializer if app.backend else None
        has_chords = bool(app.backend and app.backend.chords)
        return Endings(policies, app.composer, serializer, has_chords)

    def executor(self, app: App, endings: Endings, hostname: str) -> Execute:
        return Executor(app, endings, hostname)


def engine_of(app: App) -> Engine:
    return app if isinstance(app, Engine) else Engine()
