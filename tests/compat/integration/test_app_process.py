"""With threads, solo and gevent, a Celery app's code all runs in the process that was started."""

import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest
import redis
from celery import exceptions

from tests.support.celery_apps import ask, get, on_both_workers, only_in_worker, start_worker
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

in_every_pool = pytest.mark.parametrize("pool", ["threads", "solo", "gevent"])

WITH_THREADS = """
import asyncio, atexit, logging.handlers, os, queue, socket, threading, time
from celery import signals

loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
atexit.register(journal.record, "atexit")
done, loaded = [], threading.local()

@app.task(name="use_loop")
def use_loop():
    done.append(1)
    return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, os.getpid()), loop).result(5)

@signals.worker_init.connect
def serve_metrics(**_):
    def serve():
        while True:
            with server.accept()[0] as connection:
                connection.sendall(b"%d" % len(done))

    def tick():
        while True:
            journal.record("tick")
            time.sleep(0.02)

    server = socket.create_server(("127.0.0.1", 0))
    for each in (serve, tick):
        threading.Thread(target=each, daemon=True).start()
    journal.record("metrics", port=server.getsockname()[1])

class Noting(logging.Handler):
    def emit(self, record):
        journal.record("logged", text=record.getMessage())

@signals.after_setup_logger.connect
def log_through_a_queue(logger, **_):
    logger.addHandler(logging.handlers.QueueHandler(records := queue.Queue()))
    listener = logging.handlers.QueueListener(records, Noting())
    listener.start()

@signals.worker_ready.connect
def load(**_):
    loaded.model = "loaded"

@app.task(name="use_model")
def use_model():
    return loaded.model

@signals.worker_shutdown.connect
def note(**_):
    journal.record("shutdown", in_main=threading.current_thread() is threading.main_thread())
"""

STOPPABLE = """
import atexit, multiprocessing, os, time
from celery import signals

atexit.register(journal.record, "atexit")
signals.worker_shutdown.connect(lambda **_: journal.record("shutdown"), weak=False)
signals.worker_shutting_down.connect(lambda how, **_: journal.record("how", how=how), weak=False)

@app.task(name="tick")
def tick():
    while True:
        journal.record("tick")
        time.sleep(0.01)

@app.task(name="sleep")
def sleep():
    journal.record("sleep")
    time.sleep(600)

@app.task(name="fork_and_terminate")
def fork_and_terminate():
    for _ in range(5):
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        process.start()
        process.terminate()
        process.join()

@app.task(name="crash")
def crash():
    journal.record("crash")
    os._exit(7)
"""


def stoppable_app(project, broker, backend=None, **settings):
    source = only_in_worker(STOPPABLE)
    return project.app(broker, backend or broker, source, CELERY, task_acks_late=True, **settings)


def pids(journal, token):
    return [run["pid"] for run in journal.runs(token)]


def queued(url):
    with redis.from_url(url) as client:
        return client.llen("celery")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@on_both_workers
@in_every_pool
def test_tasks_share_the_threads_of_the_app(program, pool, redis_url, project, journal):
    app = project.app(redis_url, redis_url, only_in_worker(WITH_THREADS), CELERY)
    worker = start_worker(project, program, app, "-P", pool)
    assert [get(app.send_task("use_loop")) for _ in range(2)] == [worker.pid] * 2
    with socket.create_connection(("127.0.0.1", journal.wait_for("metrics")["port"])) as metrics:
        assert metrics.recv(10) == b"2"
    wait_until(lambda: any("received" in run["text"] for run in journal.runs("logged")))
    if pool == "solo":
        assert get(app.send_task("use_model")) == "loaded"
    assert ask(app, "stats")["pid"] == worker.pid
    for child in psutil.Process(worker.pid).children():
        assert psutil.CONN_LISTEN not in [each.status for each in child.net_connections()]

    assert worker.stop() == 0
    assert set(pids(journal, "tick")) == {worker.pid}
    assert pids(journal, "atexit") == pids(journal, "shutdown") == [worker.pid]
    assert journal.wait_for("shutdown")["in_main"]


@pytest.mark.parametrize(
    ("pool", "number"),
    [("threads", signal.SIGINT), ("solo", signal.SIGINT), ("gevent", signal.SIGTERM)],
)
def test_a_signal_to_every_process_counts_once(pool, number, redis_url, project, journal):
    app = stoppable_app(project, redis_url)
    worker = start_worker(project, OURS, app, "-P", pool)
    get(app.send_task("fork_and_terminate"))
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    assert "shutdown" not in worker.log
    worker.signal_group(number)
    for child in psutil.Process(worker.pid).children():
        child.send_signal(number)
    journal.wait_for("how")
    journal.release("held")
    assert (worker.wait(), get(held)) == (0, "held")
    assert [run["how"] for run in journal.runs("how")] == ["Warm"]


@pytest.mark.parametrize(
    ("pool", "signals"),
    [("threads", ["SIGQUIT"]), ("solo", ["SIGINT", "SIGINT"]), ("gevent", ["SIGTERM"])],
)
def test_a_cold_shutdown_restores_tasks(pool, signals, redis_url, project, journal, monkeypatch):
    monkeypatch.setenv("REMAP_SIGTERM", "SIGQUIT")
    app = stoppable_app(project, redis_url)
    worker = start_worker(project, OURS, app, "-P", pool, "-c", "2", "--pidfile", "worker.pid")
    for name in ("tick", "sleep"):
        app.send_task(name)
    for name in ["tick"] if pool == "solo" else ["tick", "sleep"]:
        journal.wait_for(name)
    for count, name in enumerate(signals, 1):
        os.kill(worker.pid, signal.Signals[name])
        journal.wait_for("how", count)
    assert (worker.wait(), queued(redis_url)) == (0, 2)
    assert journal.runs("tick")[-1]["time"] < journal.wait_for("shutdown")["time"]
    assert pids(journal, "atexit") == [worker.pid]
    assert not (project.directory / "worker.pid").exists()
    assert "Traceback" not in worker.log


def test_a_task_that_holds_the_gil_delays_no_signal(redis_url, project, journal):
    source = """
        import ctypes

        @app.task(name="block", acks_late=True)
        def block():
            journal.record("block")
            # This call keeps the GIL, and no signal ends it.
            ctypes.PyDLL(None).system(b"exec sleep 8")
    """
    app = project.app(redis_url, redis_url, source, CELERY)
    worker = start_worker(project, OURS, app, "-P", "solo")
    app.send_task("block")
    journal.wait_for("block")
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait_for_log("Warm shutdown: waiting for 1 running")


def test_gevent_stops_a_task_and_keeps_its_process(redis_url, project, journal):
    app = stoppable_app(project, redis_url)
    worker = start_worker(project, OURS, app, "-P", "gevent")
    with pytest.raises(exceptions.TimeLimitExceeded):
        get(app.send_task("sleep", time_limit=0.1))
    sleeping = app.send_task("sleep")
    journal.wait_for("sleep", 2)
    sleeping.revoke(terminate=True, signal="SIGKILL")
    with pytest.raises(exceptions.TaskRevokedError):
        get(sleeping)
    get(app.send_task("record", ["after"]))
    assert pids(journal, "after") == [worker.pid]


def test_hup_restarts_and_pool_restart_imports(redis_url, project, journal):
    app = stoppable_app(project, redis_url, worker_pool_restarts=True)
    worker = start_worker(project, OURS, app, "-P", "threads", "-B")
    os.kill(worker.pid, signal.SIGHUP)
    worker.wait_for_log(" ready.", 2)
    later = f"""
        import os
        from {app.main} import app

        @app.task(name="pid")
        def pid():
            return os.getpid()
    """
    project.write("later", later)
    assert "ok" in ask(app, "pool_restart", modules=["later"])
    assert get(app.send_task("pid")) == worker.pid
    assert worker.stop() == 0
    assert pids(journal, "shutdown") == [worker.pid] * 2


@pytest.mark.parametrize("victim", ["app", "main"])
def test_the_death_of_either_process_ends_the_other(victim, amqp_url, redis_url, project, journal):
    app = stoppable_app(project, amqp_url, redis_url)
    worker = start_worker(project, OURS, app, "-P", "threads")
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    (main,) = psutil.Process(worker.pid).children()
    os.kill(worker.pid if victim == "app" else main.pid, signal.SIGKILL)
    assert worker.wait() == -signal.SIGKILL
    wait_until(lambda: has_ended(main))
    journal.release("held")
    start_worker(project, OURS, app, "-P", "threads")
    assert get(held) == "held"


def test_a_task_that_kills_the_process_is_quarantined(amqp_url, redis_url, project, journal):
    app = stoppable_app(project, amqp_url, redis_url)
    crash = app.send_task("crash")
    for _ in range(3):
        assert project.run(OURS, "-A", app.main, "worker", "-P", "solo")[0] == 7
    start_worker(project, OURS, app, "-P", "solo").wait_for_log("Quarantined")
    assert (crash.state, len(journal.runs("crash"))) == ("FAILURE", 3)
