"""A pool sends the signals about its processes only if Celery's pool of that name does."""

import pytest

from tests.support.celery_apps import get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY

NOTING = """
from celery import signals

def note(signal, **_):
    journal.record("sent", name=signal.name)

signals.worker_process_init.connect(note)
signals.worker_process_shutdown.connect(note)
"""


@on_both_workers
@pytest.mark.parametrize(("pool", "sent"), [("threads", []), ("solo", ["worker_process_init"])])
def test_pools_without_processes(program, pool, sent, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(NOTING), CELERY)
    worker = start_worker(project, program, app, "-P", pool)
    assert (get(app.send_task("echo", [1])), worker.stop()) == (1, 0)
    assert [run["name"] for run in journal.runs("sent")] == sent
