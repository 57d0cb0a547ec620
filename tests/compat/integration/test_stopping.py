"""What a Celery app's code sees as its worker stops, under either worker."""

import os
import signal
import textwrap

import pytest

from tests.support.celery_apps import get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY, OURS

NOTING = """
from celery import signals

def note(signal, **_):
    journal.record("sent", name=signal.name)

signals.worker_process_init.connect(note)
signals.worker_process_shutdown.connect(note)
"""


@on_both_workers
@pytest.mark.parametrize(("pool", "sent"), [("threads", []), ("solo", ["worker_process_init"])])
def test_process_signals_need_a_pool_process(program, pool, sent, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(NOTING), CELERY)
    worker = start_worker(project, program, app, "-P", pool)
    assert (get(app.send_task("echo", [1])), worker.stop()) == (1, 0)
    assert [run["name"] for run in journal.runs("sent")] == sent


@on_both_workers
def test_the_exit_waits_for_a_thread_that_a_task_started(program, redis_url, project, journal):
    source = """
        import threading

        def outlive_the_main_thread():
            threading.main_thread().join()
            journal.record("finished")

        @app.task(name="spawn", shared=False)
        def spawn():
            threading.Thread(target=outlive_the_main_thread).start()
    """
    app = project.app(redis_url, redis_url, source, CELERY)
    worker = start_worker(project, program, app, "-P", "threads")
    get(app.send_task("spawn"))
    assert (worker.stop(), len(journal.runs("finished"))) == (0, 1)


@on_both_workers
def test_a_ready_handler_can_wrap_the_handler_of_term(program, redis_url, project, journal):
    source = """
        import signal
        from celery import signals

        @signals.worker_ready.connect
        def wrap(**_):
            def handle(*arguments):
                journal.record("handled")
                earlier(*arguments)

            earlier = signal.signal(signal.SIGTERM, handle)
            journal.record("wrapped")
    """
    app = project.app(redis_url, redis_url, only_in_worker(source), CELERY)
    worker = start_worker(project, program, app)
    journal.wait_for("wrapped")
    os.kill(worker.pid, signal.SIGTERM)
    assert (worker.wait(), len(journal.runs("handled"))) == (0, 1)


SHUTTING_DOWN = """
from celery import signals
signals.worker_shutting_down.connect(lambda **_: journal.record("stopping"), weak=False)
"""


@pytest.mark.parametrize(
    ("program", "pool", "names"),
    [
        (CELERY, "prefork", ["SIGTERM", "SIGTERM", "SIGINT"]),
        (OURS, "prefork", ["SIGTERM", "SIGTERM", "SIGINT"]),
        (OURS, "threads", ["SIGQUIT"]),
    ],
)
def test_signals_that_let_a_task_finish(program, pool, names, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(SHUTTING_DOWN), CELERY)
    worker = start_worker(project, program, app, "-P", pool)
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    for count, name in enumerate(names, 1):
        os.kill(worker.pid, signal.Signals[name])
        journal.wait_for("stopping", count)
    journal.release("held")
    worker.wait()
    assert held.state == "SUCCESS"


@pytest.mark.parametrize(("pool", "quits"), [("prefork", 1), ("gevent", 2)])
def test_a_task_that_is_cut_off_can_clean_up(pool, quits, redis_url, project, journal):
    source = """
        import time

        @app.task(name="locked")
        def locked():
            try:
                journal.record("locked")
                time.sleep(600)
            finally:
                journal.record("unlocked")
    """
    app = project.app(
        redis_url, redis_url, only_in_worker(SHUTTING_DOWN + textwrap.dedent(source)), CELERY
    )
    worker = start_worker(project, OURS, app, "-P", pool)
    result = app.send_task("locked")
    journal.wait_for("locked")
    for count in range(1, quits + 1):
        os.kill(worker.pid, signal.SIGQUIT)
        journal.wait_for("stopping", count)
    assert (worker.wait(), len(journal.runs("unlocked")), result.state) == (0, 1, "FAILURE")
