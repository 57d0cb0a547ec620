from benchmarks.speed.apps import BACKEND, BROKER, work
from celery_wire import App, group

app = App("bench", BROKER, BACKEND, worker_send_task_events=bool(BACKEND))
task = app.task(name="work")(work)

WORKER = ["celery-wire", "-A", __name__, "worker", "-c", "2"]


def send(count, *args):
    for _ in range(count):
        task.delay(*args)


def send_batch(count):
    task.delay_many([()] * count)


def send_group(count):
    group(task.s() for _ in range(count)).delay()
