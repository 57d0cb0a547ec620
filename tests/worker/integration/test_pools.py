"""What docs/pools.md says of each pool. The broker makes no difference, so it is Redis."""

import asyncio
import json
import os
import signal
import textwrap
from contextlib import suppress

import psutil
import pytest

from celery_wire import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded, WorkerLostError
from tests.support.waiting import TIMEOUT, wait_until

SOURCE = """
import asyncio, logging, os, subprocess, time

def facts(request):
    return {"id": request.id, "args": request.args, "retries": request.retries}

@app.task(name="sync.meet", bind=True)
def meet(self, token):
    journal.record(token)
    journal.hold(token)
    logging.getLogger("proj").warning("met %s", self.request.id)
    app.send_task("echo", [1], queue="unread")
    return facts(self.request)

@app.task(name="async.meet", bind=True)
async def ameet(self, token):
    journal.record(token)
    while not (journal.directory / f"{token}.released").exists():
        await asyncio.sleep(0.02)
    logging.getLogger("proj").warning("met %s", self.request.id)
    await app.asend_task("echo", [1], queue="unread")
    return facts(self.request)

@app.task(name="sync.again", bind=True)
def again(self):
    return self.request.retries or self.retry(countdown=0)

@app.task(name="async.again", bind=True)
async def aagain(self):
    await asyncio.sleep(0)
    return self.request.retries or self.retry(countdown=0)

@app.task(name="sync.die")
def die():
    os._exit(7)

@app.task(name="async.die")
async def adie():
    os._exit(7)

@app.task(name="sync.shell")
def shell(text):
    return subprocess.run(["cat"], input=text, capture_output=True, text=True).stdout

@app.task(name="async.shell")
async def ashell(text):
    cat = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
    return (await cat.communicate(text.encode()))[0].decode()

@app.task(name="grow")
def grow(mebibytes):
    return len(b"x" * mebibytes * 2**20) and os.getpid()

@app.on_process_start
def opened():
    journal.record("opened")

@app.before_task
def before(request):
    journal.record(request.id, hook="before")

@app.after_task
def after(request, error):
    journal.record(request.id, hook="after", error=error and type(error).__name__)
"""
# The pool, and the kind of task.
ALL = ["solo-sync", "threads-sync", "gevent-sync", "prefork-async", "gevent-async"]


class Pool:
    def __init__(self, project, url, name):
        self.name, self.journal = name, project.journal
        pool, self.kind = name.split("-")
        self.app = project.app(url, url, SOURCE)
        self.worker = project.worker(self.app, "-P", pool, "-c", "4", "--log-format=json")

    def send(self, task, *args, **options):
        return self.app.send_task(f"{self.kind}.{task}", args, **options)

    def hold(self, token, **options):
        result = self.send("meet", token, **options)
        self.journal.wait_for(token)
        return result

    def bystander(self, token):
        return None if self.name == "solo-sync" else self.hold(token)

    def was_left_alone(self, bystander, token):
        if bystander:
            self.journal.release(token)
            assert bystander.get(timeout=TIMEOUT)["id"] == bystander.id
            assert len(self.journal.runs(token)) == 1


def runs_side_by_side_each_with_its_own_request(pool):
    tokens = ["a"] if pool.name == "solo-sync" else ["a", "b", "c", "d"]
    results = [pool.hold(token) for token in tokens]
    for token in tokens:
        pool.journal.release(token)
    for token, result in zip(tokens, results, strict=True):
        assert result.get(timeout=TIMEOUT) == {"id": result.id, "args": [token], "retries": 0}
        assert len(result.children) == 1
    records = [json.loads(line) for line in pool.worker.log.split("\n")[:-1]]
    assert {
        (r["task_name"], r["task_id"], r["message"]) for r in records if r["logger"] == "proj"
    } == {(f"{pool.kind}.meet", result.id, f"met {result.id}") for result in results}


def retries_between_its_hooks(pool):
    result = pool.send("again")
    assert result.get(timeout=TIMEOUT) == 1
    calls = pool.journal.runs(result.id)
    assert [(call["hook"], call.get("error")) for call in calls] == [
        ("before", None),
        ("after", "RetryRequested"),
        ("before", None),
        ("after", None),
    ]
    assert calls[0]["pid"] in [run["pid"] for run in pool.journal.runs("opened")]


def passes_large_values_through_a_subprocess(pool):
    texts = [letter * 2**20 for letter in "abc"]
    results = [pool.send("shell", text) for text in texts]
    assert [result.get(timeout=TIMEOUT) for result in results] == texts


def ends_only_the_task_that_is_meant(pool):
    if pool.name == "threads-sync":
        result = pool.hold("unlimited", time_limit=0.01, soft_time_limit=0.01)
        pool.worker.wait_for_log("the threads pool has no time limits")
        result.revoke(terminate=True, reply=True, limit=1, timeout=TIMEOUT)
        pool.was_left_alone(result, "unlimited")
        return
    bystander = pool.bystander("bystander")
    with pytest.raises(SoftTimeLimitExceeded):
        pool.send("meet", "soft", soft_time_limit=0.3).get(timeout=TIMEOUT)
    with pytest.raises(TimeLimitExceeded):
        pool.send("meet", "hard", time_limit=0.3).get(timeout=TIMEOUT)
    doomed = pool.hold("terminated")
    doomed.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        doomed.get(timeout=TIMEOUT)
    pool.was_left_alone(bystander, "bystander")


def gives_up_only_on_the_task_that_crashes(pool):
    if pool.name == "solo-sync":
        poison, innocent = pool.send("die"), pool.send("meet", "innocent")
    else:
        innocent, poison = pool.hold("innocent"), pool.send("die")
        pool.journal.wait_for("innocent", 2)
    pool.journal.release("innocent")
    with pytest.raises(WorkerLostError, match="status 7"):
        poison.get(timeout=TIMEOUT)
    assert innocent.get(timeout=TIMEOUT)["id"] == innocent.id


def dies_with_its_parent(pool):
    pool.hold("orphan")
    children = psutil.Process(pool.worker.pid).children()
    assert children
    os.kill(pool.worker.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("name", ALL)
def test_a_pool_does_what_the_table_says(redis_url, project, name):
    """One worker goes through them all, since starting it takes the longest."""
    pool = Pool(project, redis_url, name)
    runs_side_by_side_each_with_its_own_request(pool)
    retries_between_its_hooks(pool)
    passes_large_values_through_a_subprocess(pool)
    ends_only_the_task_that_is_meant(pool)
    gives_up_only_on_the_task_that_crashes(pool)
    dies_with_its_parent(pool)


def test_gevent_on_rabbitmq_with_awaited_results(amqp_url, project, monkeypatch):
    app = project.app(amqp_url, "rpc://", SOURCE)
    monkeypatch.setenv("CELERY_WIRE_WORKER_POOL", "gevent")
    worker = project.worker(app, "-c", "8")

    async def main():
        names = ["sync.meet", "async.meet"] * 8
        results = await asyncio.gather(*(app.asend_task(name, ["all"]) for name in names))
        with pytest.raises(TimeoutError):
            await results[0].aget(timeout=0.05)
        waiting = asyncio.gather(*(result.aget(timeout=TIMEOUT) for result in results))
        # This needs the loop, which all those waiters must leave free.
        await asyncio.to_thread(project.journal.wait_for, "all", len(names))
        project.journal.release("all")
        assert [facts["id"] for facts in await waiting] == [result.id for result in results]
        with pytest.raises(Exception, match="sold out"):
            await (await app.tasks["fail"].adelay("sold out")).aget(timeout=TIMEOUT)

    asyncio.run(main())
    assert worker.stop() == 0


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_processes_are_replaced_for_their_tasks_or_memory(redis_url, project, journal, pool):
    app = project.app(redis_url, redis_url, SOURCE)
    limits = ["--max-tasks-per-child=3", f"--max-memory-per-child={200 * 1024}"]
    project.worker(app, "-P", pool, *limits)
    sizes = [1, 1, 1, 250, 1]
    pids = [app.send_task("grow", [size]).get(timeout=TIMEOUT) for size in sizes]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 4]


def test_flags_set_limits_prefetch_and_queues(redis_url, project, journal):
    source = """
    @app.task(name="stubborn")
    def stubborn():
        try:
            journal.hold("never")
        except SoftTimeLimitExceeded:
            journal.hold("never")
    """
    app = project.app(redis_url, redis_url, source)
    for queue in ("celery", "left"):
        app.send_task("record", ["old"], queue=queue)
    flags = ["--soft-time-limit=0.3", "--time-limit=2", "--prefetch-multiplier=2"]
    worker = project.worker(app, *flags, "-Q", "celery,left", "-X", "left", "--purge")
    assert "Deleted 1 tasks" in worker.log
    with pytest.raises(SoftTimeLimitExceeded):
        app.send_task("hold", ["never"]).get(timeout=TIMEOUT)
    with pytest.raises(TimeLimitExceeded):
        app.send_task("stubborn").get(timeout=TIMEOUT)
    patient = {"time_limit": TIMEOUT, "soft_time_limit": TIMEOUT}
    app.send_many("hold", [(["held"], {})] * 5, **patient)
    journal.wait_for("held")
    wait_until(lambda: app.broker.admin.counts("celery").ready == 3)
    assert (app.broker.admin.counts("left").ready, journal.runs("old")) == (1, [])


def test_a_task_that_holds_the_loop_is_killed_at_its_limit(redis_url, project, journal):
    source = """
    @app.task(name="blocking", time_limit=0.3)
    async def blocking():
        journal.hold("never")
    """
    app = project.app(redis_url, redis_url, SOURCE + textwrap.dedent(source))
    project.worker(app)
    innocent = app.send_task("async.meet", ["innocent"])
    journal.wait_for("innocent")
    with pytest.raises(TimeLimitExceeded):
        app.send_task("blocking").get(timeout=TIMEOUT)
    journal.release("innocent")
    assert innocent.get(timeout=TIMEOUT)["id"] == innocent.id
    assert len(journal.runs("innocent")) == 2


@pytest.mark.parametrize("name", ["threads-sync", "gevent-sync", "prefork-async"])
def test_large_tasks_are_handed_over_while_another_never_yields(redis_url, project, journal, name):
    source = """
    def hog():
        journal.record("hog")
        while not (journal.directory / "hog.released").exists():
            pass

    @app.task(name="async.hog")
    async def ahog():
        hog()

    app.task(name="sync.hog")(hog)
    """
    pool, kind = name.split("-")
    app = project.app(redis_url, redis_url, SOURCE + textwrap.dedent(source))
    worker = project.worker(app, "-P", pool, "-c", "4", "--log-format=json")
    app.send_task(f"{kind}.hog")
    journal.wait_for("hog")
    texts = [letter * 2**20 for letter in "abc"]
    results = [app.send_task(f"{kind}.shell", [text]) for text in texts]
    wait_until(lambda: all(result.id in worker.log for result in results))
    wait_until(app.control.ping)
    journal.release("hog")
    assert [result.get(timeout=TIMEOUT) for result in results] == texts
