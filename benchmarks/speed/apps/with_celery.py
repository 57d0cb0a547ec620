"""The Celery app, which both Celery's worker and ours run."""

from typing import Any

from celery import Celery, group

from benchmarks.speed.apps import ACKS_LATE, BACKEND, BROKER, CONFIRMS, EVENTS, work

app = Celery("bench", broker=BROKER, backend=BACKEND)
app.conf.worker_send_task_events = EVENTS
app.conf.task_acks_late = ACKS_LATE
if CONFIRMS:
    app.conf.broker_transport_options = {"confirm_publish": True}
task = app.task(name="work")(work)


def send(count: int, *args: Any) -> None:
    for _ in range(count):
        task.delay(*args)


def send_group(count: int) -> None:
    group(task.s() for _ in range(count)).delay()
