"""Whatever a child, the result backend or the app's code does, the main process keeps working."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import redis

from celery_conform import servers
from tests.support.project import CELERY, OURS, ROOT
from tests.support.waiting import wait_until
from tests.support.workers import NODE, ending_of, is_running, ready_worker, start_worker

# Seconds. Far more than an answer takes, and less than the broker's and the backend's timeouts.
PING_TIMEOUT = 4

ON_READY = {
    OURS: "app.on_worker_ready(ready)",
    CELERY: "from celery import signals\nsignals.worker_ready.connect(ready)",
}
READY_HOOK = """
import os, sys

def ready(**_):
    journal.record("ready")
    {}
"""
COMMANDS = """
import os, sys

@app.control_command
def run(worker, code):
    journal.record("command")
    return eval(code)
"""


@pytest.fixture
def control(redis_url, project):
    return project.app(redis_url).control


def assert_answers(control):
    assert control.ping([NODE], timeout=PING_TIMEOUT) == [{NODE: {"ok": "pong"}}]


def assert_answers_and_renews_its_lease(control, url):
    with redis.from_url(url) as client:

        def leases():
            return dict(client.zrange("celery-wire.leases", 0, -1, withscores=True))

        lease, until = min(wait_until(leases).items())

        def is_renewed():
            assert_answers(control)
            return leases()[lease] > until

        wait_until(is_renewed, 10)


def run_command(control, code, **options):
    return control.broadcast("run", {"code": code}, destination=[NODE], **options)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_child_that_does_not_read_its_pipe(redis_url, project, journal, control):
    source = """
        import ctypes, os

        @app.task(name="keep_gil")
        def keep_gil(path):
            descriptor = os.open(path, os.O_RDWR)
            journal.record("gil")
            ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)

        app.task(name="length")(lambda text: len(text))
    """
    app = project.app(redis_url, redis_url, source)
    ready_worker(project, app, "-P", "threads", "-c", "3")
    os.mkfifo(fifo := project.directory / "fifo")
    app.send_task("keep_gil", [str(fifo)])
    journal.wait_for("gil")
    results = [app.send_task("length", ["x" * 1_500_000]) for _ in range(2)]
    wait_until(lambda: len(control.inspect([NODE], timeout=PING_TIMEOUT).active()[NODE]) == 3)
    assert_answers_and_renews_its_lease(control, redis_url)
    assert not any(result.ready() for result in results)
    fifo.write_bytes(b"x")
    assert list(map(ending_of, results)) == [1_500_000] * 2


def test_a_log_that_nobody_reads(redis_url, project, control):
    app = project.app(redis_url, redis_url, worker_max_tasks_per_child=100)
    command = sys.executable, "-m", "celery_wire", "-A", app.main, "worker", "-c", "1", "-l", "info"
    options = {"cwd": project.directory, "stderr": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([*command, "-n", NODE], **options) as worker:
        try:
            # Their lines take several times the room in a pipe.
            results = app.send_many("echo", [(["x" * 100], {})] * 1000)
            wait_until(results[-1].ready)
            assert_answers_and_renews_its_lease(control, redis_url)
            worker.terminate()
            log = worker.stderr.read()
        finally:
            worker.kill()
    assert log.count(" succeeded") == len(results)
    assert "Warm shutdown" in log


@pytest.fixture
def backend():
    """The URL of a Redis of its own, and its process id."""
    with servers.start("redis", "local") as server, server.isolated() as url:
        with redis.from_url(url) as client:
            pid = client.info("server")["process_id"]
        yield url, pid


@pytest.mark.parametrize(
    ("library", "fault"), [(OURS, "frozen"), (OURS, "silent"), (CELERY, "frozen")]
)
def test_a_result_backend_that_does_not_answer(
    redis_url, backend, proxy_to, project, journal, control, library, fault
):
    url, pid = backend
    proxy = proxy_to(url)
    app = project.app(redis_url, url, library=library, task_acks_late=True)
    workers_app = project.app(redis_url, proxy.url, library=library, task_acks_late=True)
    ready_worker(project, workers_app, "-c", "3")

    @contextmanager
    def silent():
        proxy.silence()
        yield
        proxy.restore()
        proxy.cut()

    terminated = app.send_task("hold", ["terminated"])
    late = app.send_task("hold", ["late"], time_limit=1)
    processes = [journal.wait_for(token)["pid"] for token in ("terminated", "late")]
    with frozen(pid) if fault == "frozen" else silent():
        control.revoke("elsewhere")
        control.terminate(terminated.id, signal="KILL")
        sender = project.app(redis_url)
        sender.send_task("record", ["again"], task_id="again", headers={"redelivered": True})
        wait_until(lambda: not any(map(is_running, processes)))
        assert_answers_and_renews_its_lease(control, redis_url)
    assert ending_of(terminated) == "TaskRevokedError"
    assert ending_of(late) == "TimeLimitExceeded"
    assert ending_of(app.AsyncResult("again")) == "again"
    wait_until(lambda: app.AsyncResult("elsewhere").state == "REVOKED")
    assert [len(journal.runs(token)) for token in ("terminated", "late", "again")] == [1, 1, 1]


def app_with_ready_hook(project, url, library, body):
    return project.app(url, url, READY_HOOK.format(body) + ON_READY[library], library)


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_ready_hook_that_blocks_and_then_crashes(redis_url, project, journal, control, library):
    app = app_with_ready_hook(project, redis_url, library, "journal.hold('ready'); os._exit(1)")
    result = app.send_task("echo", [1])
    start_worker(project, app)
    journal.wait_for("ready")
    assert_answers(control)
    assert result.state == "PENDING"
    journal.release("ready")
    assert ending_of(result) == 1
    assert ending_of(app.send_task("unknown")) == "NotRegistered"
    assert len(journal.runs("ready")) == 1


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_ready_hook_that_exits_stops_the_worker(redis_url, project, library):
    app = app_with_ready_hook(project, redis_url, library, "sys.exit()")
    result = app.send_task("echo", [1])
    assert start_worker(project, app).wait() == 0
    assert result.state == "PENDING"


def test_a_ready_hook_that_never_returns_does_not_prevent_a_shutdown(redis_url, project, journal):
    stop = "\nsignals.worker_shutdown.connect(lambda **_: journal.record('stop'), weak=False)"
    source = READY_HOOK.format("journal.hold('ready')") + ON_READY[CELERY] + stop
    app = project.app(redis_url, redis_url, source, CELERY)
    worker = start_worker(project, app)
    hook = journal.wait_for("ready")
    assert worker.stop() == 0
    assert not is_running(hook["pid"])
    assert len(journal.runs("stop")) == 1


def test_custom_commands_that_block_crash_or_exit(redis_url, project, journal, control):
    app = project.app(redis_url, redis_url, COMMANDS)
    worker = ready_worker(project, app)
    run_command(control, "journal.hold('command')")
    journal.wait_for("command")
    assert ending_of(app.send_task("echo", [1])) == 1
    assert_answers_and_renews_its_lease(control, redis_url)
    journal.release("command")

    for code, error in {
        "1 / 0": "ZeroDivisionError",
        "sys.exit(2)": "SystemExit",
        "os._exit(2)": "exited with status 2",
        "os.kill(os.getpid(), 9)": "killed by signal 9",
    }.items():
        (reply,) = run_command(control, code, reply=True, timeout=10)
        assert error in reply[NODE]["error"]
    assert run_command(control, "6 * 7", reply=True, timeout=10) == [{NODE: 42}]
    assert worker.stop() == 0


def test_a_pattern_that_backtracks_without_end(redis_url, project, control):
    ready_worker(project, project.app(redis_url))
    options = {"matcher": "pcre", "limit": 1, "timeout": 10}
    (reply,) = control.ping(pattern="((((.*)*)*)*)*x", **options)
    assert "too long to match" in reply[NODE]["error"]
    assert control.ping(pattern="ours.*", **options) == [{NODE: {"ok": "pong"}}]


def test_beat_goes_on_after_its_process_is_killed(broker_url, project, journal):
    schedule = {"tick": {"task": "record", "args": ["tick"], "schedule": 0.2}}
    app = project.app(broker_url, None, COMMANDS, beat_schedule=schedule)
    worker = ready_worker(project, app, "-B")
    pool_process = journal.wait_for("tick")["pid"]
    (service,) = [
        each for each in psutil.Process(worker.pid).children() if each.pid != pool_process
    ]
    service.kill()
    worker.wait_for_log("Beat leads", 2)
    journal.wait_for("tick", len(journal.runs("tick")) + 3)
    assert_answers(app.control)
    assert worker.stop() == 0


def test_a_log_handler_that_blocks(redis_url, project, journal, control):
    source = """
        import logging, sys

        class Slow(logging.Handler):
            def emit(self, record):
                journal.record("emit", text=record.getMessage())
                journal.hold("emit")

        if "worker" in sys.argv:
            logging.getLogger("celery_wire").addHandler(Slow(logging.ERROR))
    """
    app = project.app(redis_url, redis_url, source)
    worker = ready_worker(project, app)
    results = [app.send_task("unknown") for _ in range(2)]
    journal.wait_for("emit")
    assert_answers_and_renews_its_lease(control, redis_url)
    assert ending_of(app.send_task("echo", [1])) == 1
    journal.release("emit")
    assert worker.stop() == 0
    failures = [run["text"] for run in journal.runs("emit") if "failed" in run["text"]]
    assert [result.id in text for result, text in zip(results, failures, strict=True)] == [True] * 2


def test_worker_shutdown_can_stop_a_thread_of_worker_init(redis_url, project, journal):
    source = """
        import http.server, threading
        from celery import signals

        @signals.worker_init.connect
        def start(**_):
            global server
            server = http.server.HTTPServer(("127.0.0.1", 0), None)
            threading.Thread(target=server.serve_forever).start()

        @signals.worker_shutdown.connect
        def stop(**_):
            server.shutdown()
            journal.record("stopped")
    """
    worker = ready_worker(project, project.app(redis_url, redis_url, source, CELERY))
    assert worker.stop() == 0
    assert len(journal.runs("stopped")) == 1
