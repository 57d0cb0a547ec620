import os

from celery import Celery, group

from benchmarks.speed.apps import BACKEND, BROKER, work

app = Celery("bench", broker=BROKER, backend=BACKEND)
app.conf.worker_send_task_events = bool(BACKEND)
if os.environ.get("BENCH_CONFIRMS"):
    app.conf.broker_transport_options = {"confirm_publish": True}
task = app.task(name="work")(work)

WORKER = ["celery", "-A", __name__, "worker", "-c", "2"]


def send(count, *args):
    for _ in range(count):
        task.delay(*args)


def send_group(count):
    group(task.s() for _ in range(count)).delay()
