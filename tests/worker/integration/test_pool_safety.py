"""Start hooks, and the processes that tasks start, harm neither other tasks nor the worker."""

import os
import re
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until
from tests.support.workers import ending_of, is_running, ready_worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /proc")
both_libraries = pytest.mark.parametrize("library", [OURS, CELERY])

ON_START = {
    OURS: "app.on_process_start(start)",
    CELERY: "from celery import signals\nsignals.worker_process_init.connect(start)",
}
START_HOOK = """
import os, sys, time

def start(**_):
    journal.record("start")
    number = len(journal.runs("start"))
    {}
"""
TASKS = """
import asyncio, os, signal, subprocess, sys, time

def start_programs(token):
    def in_background(**options):
        command = ["sh", "-c", "sleep 99 >/dev/null & echo $!"]
        return int(subprocess.check_output(command, **options))

    def fork(detach):
        if not (pid := os.fork()):
            if detach:
                os.setsid()
            while True:
                signal.pause()
        while detach and os.getsid(pid) != pid:
            time.sleep(0.001)
        return pid

    programs = {
        "plain": subprocess.Popen(["sleep", "99"]).pid,
        "session": subprocess.Popen(["sleep", "99"], start_new_session=True).pid,
        "orphan": in_background(),
        "orphan with its own environment": in_background(env={"PATH": os.environ["PATH"]}),
        "orphan in a session": in_background(start_new_session=True),
        "fork": fork(detach=False),
        "fork in a session": fork(detach=True),
    }
    journal.record(token, programs=programs)

def fork_and(ending):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if ending == "exit":
        sys.exit(3)
    if ending == "raise":
        raise ValueError("in the fork")
    if ending == "report":
        numbers = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1
        journal.record(
            "fork",
            handled=[each for each in numbers if signal.getsignal(each) != signal.SIG_DFL],
            interrupts=signal.getsignal(signal.SIGINT) is signal.default_int_handler,
            blocked=list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        )
        sys.exit()
    return "the fork's value"

def status_of_program():
    return subprocess.check_output(["cat", "/proc/self/status"], text=True)

@app.task(name="sync.call")
def call(name, *args, then_wait=False):
    value = globals()[name](*args)
    if then_wait:
        time.sleep(99)
    return value
"""
ASYNC_TASKS = """
@app.task(name="async.call")
async def async_call(name, *args, then_wait=False):
    value = globals()[name](*args)
    if then_wait:
        await asyncio.sleep(99)
    return value
"""
# The library, the pool, and the kind of task.
POOLS = [
    (OURS, "prefork", "sync"),
    (OURS, "gevent", "sync"),
    (OURS, "prefork", "async"),
    (CELERY, "prefork", "sync"),
    (CELERY, "gevent", "sync"),
]
THREADS = (OURS, "threads", "sync")


class Pool:
    """A worker whose tasks call the functions in TASKS. None of them is tried twice."""

    def __init__(self, project, url, library, pool, kind, *options):
        source = TASKS + (ASYNC_TASKS if kind == "async" else "")
        self.app = project.app(url, url, source, library, task_acks_late=False)
        self.worker = ready_worker(project, self.app, "-P", pool, "-c", "2", *options)
        self._journal, self._task = project.journal, f"{kind}.call"

    def call(self, *args, **options):
        return self.app.send_task(self._task, args, **options)

    def start_programs(self, token, **options):
        result = self.call("start_programs", token, kwargs={"then_wait": True}, **options)
        self._journal.wait_for(token)
        return result


@pytest.fixture
def survivors(journal):
    """Call it with a token for the names of that task's programs that are still running."""

    def survivors(token):
        return {
            name for name, pid in journal.wait_for(token)["programs"].items() if is_running(pid)
        }

    yield survivors
    for path in journal.directory.glob("*.runs"):
        for run in journal.runs(path.stem):
            for pid in run.get("programs", {}).values():
                with suppress(psutil.Error):
                    # Its id may belong to another process by now.
                    if (process := psutil.Process(pid)).cwd() == str(journal.directory):
                        process.kill()


def assert_all_end(survivors, token):
    with suppress(AssertionError):
        wait_until(lambda: not survivors(token), 10)
    assert not survivors(token), token


def app_with_start_hook(project, url, library, body, source=""):
    source = START_HOOK.format(body) + ON_START[library] + source
    return project.app(url, url, source, library, task_acks_late=False)


@both_libraries
def test_a_slow_start_hook_is_not_charged_to_a_time_limit(redis_url, project, journal, library):
    app = app_with_start_hook(project, redis_url, library, "time.sleep(1.3)")
    result = app.send_task("echo", [1], time_limit=1)
    ready_worker(project, app)
    assert ending_of(result) == 1
    assert len(journal.runs("start")) == 1


@both_libraries
def test_start_hooks_that_fail_are_tried_ever_more_slowly(redis_url, project, journal, library):
    endings = ["sys.exit(0)", "os._exit(1)", "os.kill(os.getpid(), 9)", "1 / 0"]
    app = app_with_start_hook(project, redis_url, library, f"eval({endings}[number - 1])")
    results = [app.send_task("echo", [number]) for number in range(3)]
    worker = ready_worker(project, app)
    assert list(map(ending_of, results)) == [0, 1, 2]
    assert "ZeroDivisionError" in worker.log
    assert re.findall(r"The next one starts in (\S+) s", worker.log) == ["0.1", "0.2", "0.4"]
    times = [run["time"] for run in journal.runs("start")]
    assert times[3] - times[0] >= 0.7


def test_a_start_hook_that_hangs_is_replaced_and_a_slow_one_gets_longer(redis_url, project):
    hurry = """
if sys.argv[0].endswith("celery-wire"):
    from celery_wire.worker.pool import supervisor
    supervisor.START_TIMEOUT = 0.3
"""
    app = app_with_start_hook(
        project, redis_url, OURS, "time.sleep(0.7 if number > 1 else 99)", hurry
    )
    result = app.send_task("echo", [1])
    worker = ready_worker(project, app)
    assert ending_of(result) == 1
    assert re.findall(r"not ready after (\S+) s", worker.log)[:2] == ["0.3", "0.6"]


@pytest.mark.parametrize("body", ["os._exit(1)", "time.sleep(99)"])
def test_a_worker_without_a_ready_process_stops_and_loses_no_task(
    redis_url, project, journal, body
):
    app = app_with_start_hook(project, redis_url, OURS, body)
    result = app.send_task("echo", [1])
    worker = ready_worker(project, app)
    started = journal.wait_for("start")
    assert worker.stop() == 0
    assert not is_running(started["pid"])
    ready_worker(project, project.app(redis_url, redis_url))
    assert ending_of(result) == 1


@pytest.mark.parametrize("kind", [*POOLS, THREADS], ids="-".join)
def test_what_a_task_starts_has_default_signals_and_cannot_answer_for_it(
    redis_url, project, journal, kind
):
    pool = Pool(project, redis_url, *kind)
    assert ending_of(pool.call("fork_and", "exit")) == 3
    if kind[0] == OURS:  # Celery's tracer stores the outcome of a fork, as it does under Celery.
        assert ending_of(pool.call("fork_and", "raise")) == 1
        assert ending_of(pool.call("fork_and", "return")) == 0
    assert ending_of(pool.call("fork_and", "report")) == 0
    fork = journal.wait_for("fork")
    assert (fork["handled"], fork["interrupts"], fork["blocked"]) == ([], True, [])

    status = ending_of(pool.call("status_of_program"))
    masks = dict(re.findall(r"Sig(Blk|Ign):\s*(\w+)", status))
    ours = signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1
    assert int(masks["Blk"], 16) == 0
    assert [each for each in ours if int(masks["Ign"], 16) >> (each - 1) & 1] == []
    assert pool.worker.stop() == 0


@pytest.mark.parametrize("kind", [*POOLS, THREADS], ids="-".join)
def test_what_a_task_starts_ends_with_it(redis_url, project, journal, survivors, kind):
    pool = Pool(project, redis_url, *kind)
    if kind != THREADS:
        began = time.monotonic()
        bystander = pool.start_programs("bystander")
        # The limit has to leave time to start the programs, however slow the machine is.
        limit = 2 + 3 * (time.monotonic() - began)
        everything = survivors("bystander")
        assert len(everything) == 7
        assert ending_of(pool.start_programs("limit", time_limit=limit)) == "TimeLimitExceeded"
        assert_all_end(survivors, "limit")
        assert survivors("bystander") == everything

        pool.app.control.terminate(bystander.id, signal="TERM")
        assert ending_of(bystander) == "TaskRevokedError"
        assert_all_end(survivors, "bystander")

    if kind[:2] != (CELERY, "gevent"):  # There the task's process is the one that is killed below.
        crashed = pool.start_programs("crash")
        os.kill(journal.wait_for("crash")["pid"], signal.SIGKILL)
        assert ending_of(crashed) == "WorkerLostError"
        assert_all_end(survivors, "crash")

    pool.start_programs("main")
    os.kill(pool.worker.pid, signal.SIGKILL)
    assert_all_end(survivors, "main")
    wait_until(lambda: not is_running(journal.wait_for("main")["pid"]))


@pytest.mark.parametrize("kind", POOLS[:4], ids="-".join)
def test_what_a_finished_task_started_outlives_its_process(
    redis_url, project, journal, survivors, kind
):
    pool = Pool(project, redis_url, *kind, "--max-tasks-per-child", "1")
    assert ending_of(pool.call("start_programs", "daemons")) is None
    wait_until(lambda: not psutil.pid_exists(journal.wait_for("daemons")["pid"]))
    assert ending_of(pool.call("fork_and", "exit")) == 3
    assert len(survivors("daemons")) == 7


def test_a_task_can_run_more_programs_than_it_may_open_files(redis_url, project):
    source = """
        import os, resource, subprocess

        @app.task(name="run")
        def run(count):
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            for _ in range(count):
                subprocess.run(["true"], check=True)

        app.task(name="descriptors")(lambda: len(os.listdir("/proc/self/fd")))
    """
    app = project.app(redis_url, redis_url, source)
    ready_worker(project, app)
    assert ending_of(app.send_task("run", [0])) is None
    before = ending_of(app.send_task("descriptors"))
    assert ending_of(app.send_task("run", [100])) is None
    assert ending_of(app.send_task("descriptors")) == before


def test_nothing_grows_in_the_main_process_with_each_dead_child(redis_url, project):
    source = """
        import gc, os, time

        app.task(name="crash")(lambda: os._exit(1))
        app.task(name="overrun", time_limit=0.01)(lambda: time.sleep(99))

        @app.task(name="count")
        def count():
            # Each task has a new process, which is a copy of the main one.
            gc.unfreeze()
            gc.collect()
            return len(gc.get_objects())
    """
    app = project.app(redis_url, redis_url, source, task_acks_late=False)
    worker = ready_worker(project, app, "-c", "2", "--max-tasks-per-child", "1")
    main = psutil.Process(worker.pid)

    def measure_after(rounds):
        calls = [("crash", []), ("overrun", []), ("echo", [1])] * rounds
        results = [app.send_task(*call) for call in calls]
        assert list(map(ending_of, results)) == ["WorkerLostError", "TimeLimitExceeded", 1] * rounds
        objects = [ending_of(app.send_task("count")) for _ in range(3)][-1]
        wait_until(lambda: [is_running(child.pid) for child in main.children()] == [True, True])
        return main.num_fds(), main.memory_info().rss / 2**20, objects

    descriptors, mebibytes, objects = measure_after(15)
    _, mebibytes_after, objects_after = measure_after(70)
    wait_until(lambda: main.num_fds() <= descriptors)
    assert mebibytes_after - mebibytes < 3
    assert objects_after - objects < 200
