"""The Celery application that is recorded, as a producer and as a worker."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from celery import Celery
from celery.exceptions import Reject

from .taps import TIMEOUT, RedisTap, Tap

# Celery lets these override its settings, which would send our tasks to someone's real broker.
_OVERRIDES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
)


def add(x: int, y: int) -> int:
    return x + y


def echo(*values: Any) -> Any:
    return values


def fail() -> None:
    raise ValueError("out of stock", 42)


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def reject() -> None:
    raise Reject(requeue=False)


def retry_once(task: Any, reason: str | None) -> str:
    if task.request.retries == 0:
        # By default the retry would go to the worker's queue, where the tap cannot see it.
        raise task.retry(exc=reason and ConnectionError(reason), countdown=0, queue="celery")
    return "done"


def report_progress(task: Any) -> None:
    task.update_state(state="PROGRESS", meta={"done": 1, "total": 2})


def replace_with_add(task: Any) -> None:
    task.replace(task.app.signature("proj.add", (2, 3)))


def create_app(settings: Mapping[str, Any]) -> Any:
    if overrides := [name for name in _OVERRIDES if os.environ.get(name)]:
        raise RuntimeError(f"Unset {', '.join(overrides)}: Celery would use it while recording")
    app = Celery("proj", set_as_current=False)
    app.conf.update(settings, accept_content=["json", "msgpack"])
    for function in (add, echo, fail, sleep):
        app.task(function, name=f"proj.{function.__name__}", shared=False)
    app.task(reject, name="proj.reject", shared=False, acks_late=True)
    for method in (retry_once, replace_with_add):
        app.task(method, name=f"proj.{method.__name__}", shared=False, bind=True)
    app.task(
        report_progress, name="proj.report_progress", shared=False, bind=True, track_started=True
    )
    return app


@contextmanager
def running_celery(
    tap: Tap, settings: Mapping[str, Any], options: Sequence[str] = ()
) -> Iterator[Any]:
    """Run a worker, and yield a producer with the same settings."""
    settings = {"broker_url": tap.url, "result_backend": tap.backend_url, **settings}
    with create_app(settings) as app:
        worker = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.worker", json.dumps(settings), *options],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.DEVNULL,
        )
        try:
            yield app
        finally:
            _stop(worker)
            if isinstance(tap, RedisTap):
                _unsubscribe(app.backend.result_consumer)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    try:
        worker.wait(TIMEOUT)
    finally:
        worker.kill()


def _unsubscribe(result_consumer: Any) -> None:
    # Celery would do this as its results are garbage collected, when Redis may be gone.
    result_consumer.subscribed_to.clear()
    result_consumer.stop()
