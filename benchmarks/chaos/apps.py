"""The three kinds of app, which have the same tasks. Workers import this, so it imports little."""

import time
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from benchmarks.chaos.journal import End, Errback, Ready, Run, Writer


class AppKind(StrEnum):
    """Our own kind of app, or a Celery app without or with `task_acks_late`."""

    NATIVE = "native"
    DEFAULT = "default"
    ACKS_LATE = "acks-late"


def make_app(
    kind: str, broker: str, backend: str, settings: dict[str, Any], journal: str, name: str
) -> Any:
    """`name` is that of the worker, for the journal."""
    writer = Writer(journal)

    def on_process_start(**_: Any) -> None:
        writer.write(Ready, name)

    app: Any
    if kind == AppKind.NATIVE:
        from celery_wire import App

        app = App("chaos", broker, backend, **settings)
        app.on_process_start(on_process_start)
    else:
        from celery import Celery, signals

        app = Celery("chaos", broker=broker, backend=backend)
        app.conf.update(settings, task_acks_late=kind == AppKind.ACKS_LATE)
        signals.worker_process_init.connect(on_process_start, weak=False)

    def step(
        self: Any, value: int | list[int], work: float, countdowns: list[float], due: float | None
    ) -> int:
        retries = self.request.retries
        writer.write(Run, self.request.id, retries, due)
        if work:
            time.sleep(work)
        is_last = retries == len(countdowns)
        writer.write(End, is_last)
        if not is_last:
            eta = eta_in(countdowns[retries])
            raise self.retry(args=[value, work, countdowns, eta.timestamp()], eta=eta)
        return 1 + (sum(value) if isinstance(value, list) else value)

    def errback(task: str) -> None:
        writer.write(Errback, task)

    app.task(name="step", bind=True)(step)
    app.task(name="errback")(errback)
    return app


def eta_in(seconds: float) -> datetime:
    return datetime.fromtimestamp(time.time() + seconds, UTC)
