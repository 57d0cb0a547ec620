"""Our client and our worker."""

import json
from contextlib import closing

import pytest
import redis

from celery_wire import TaskRevokedError
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT, wait_until

NODE = "node@test"
ASK = {"destination": [NODE], "timeout": TIMEOUT}


def test_terminate_hits_only_the_named_task(redis_url, project, journal):
    app = project.app(redis_url, redis_url)
    project.worker(app, "-n", NODE, "-c", "2")
    bystander = app.send_task("hold", ["bystander"])
    journal.wait_for("bystander")
    for name in ("SIGTERM", "SIGKILL", "SIGUSR1"):
        done = app.send_task("echo", [1])
        done.get(timeout=TIMEOUT)
        victim = app.send_task("hold", [name])
        journal.wait_for(name)
        app.control.terminate(done.id, name, reply=True, **ASK)
        assert len(app.control.inspect(**ASK).active()[NODE]) == 2
        successor = app.send_task("echo", [name])
        victim.revoke(terminate=True, signal=name)
        with pytest.raises(TaskRevokedError):
            victim.get(timeout=TIMEOUT)
        assert (successor.get(timeout=TIMEOUT), done.state) == (name, "SUCCESS")
        assert len(journal.runs(name)) == 1
    journal.release("bystander")
    assert bystander.get(timeout=TIMEOUT) == "bystander"
    assert len(journal.runs("bystander")) == 1


def test_terminate_reaches_a_task_whose_process_is_only_just_starting(redis_url, project, journal):
    app = project.app(redis_url, redis_url, "app.on_process_start(lambda: journal.hold('start'))")
    worker = project.worker(app, "-n", NODE)
    victim = app.send_task("record", ["victim"])
    wait_until(lambda: app.control.inspect(**ASK).reserved()[NODE])
    app.control.terminate(victim.id, reply=True, **ASK)
    journal.release("start")
    with pytest.raises(TaskRevokedError):
        victim.get(timeout=TIMEOUT)
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
    assert journal.runs("victim") == []
    assert "shutdown" not in worker.log


def test_commands_of_ones_own(redis_url, project):
    source = """
        @app.inspect_command
        def greet(worker, times: int = 1):
            return {"ok": worker.hostname * times}

        @app.control_command(name="explode")
        def anything(worker):
            raise RuntimeError("boom")

        @app.inspect_command
        def unsendable(worker):
            return object()
    """
    app = project.app(redis_url, source=source)
    project.worker(app, "-n", NODE)
    request = app.control.inspect(**ASK).request
    assert "boom" in request("explode")[NODE]["error"]
    assert "could not be sent" in request("unsendable")[NODE]["error"]
    assert "times" in request("greet", times="many")[NODE]["error"]

    def run(*words):
        return project.run(OURS, "-A", app.main, *words, "-d", NODE, "-t", "60", "--json")

    status, output = run("inspect", "greet", "2")
    assert (status, json.loads(output)) == (0, {NODE: {"ok": NODE * 2}})
    status, output = run("inspect", "explode")
    assert (status, "changes a worker" in output) == (2, True)


def test_pool_restart_loads_changed_code(redis_url, project):
    source = """
        @app.task(name="version", time_limit=100)
        def version():
            return ["first", app.send_task("echo", [1]).id]
    """
    # The broker is named on the command line alone, and must outlive the reload.
    app = project.app(None, redis_url, source, worker_pool_restarts=True)
    project.worker(app, "-n", NODE, "-b", redis_url)
    app.override(broker_url=redis_url)
    assert app.send_task("version").get(timeout=TIMEOUT)[0] == "first"
    app.control.rate_limit("record", "7/s", reply=True, **ASK)
    path = project.directory / f"{app.main}.py"
    path.write_text(path.read_text().replace('"first"', '"the second"').replace("=100", "=200"))
    assert "ok" in app.control.pool_restart(reload=True, reply=True, **ASK)[0][NODE]
    assert app.send_task("version").get(timeout=TIMEOUT)[0] == "the second"
    listed = app.control.inspect(**ASK).registered("time_limit", "rate_limit")[NODE]
    assert {"version [time_limit=200]", "record [rate_limit=7/s]"} <= set(listed)
    path.write_text("this is not Python")
    assert "error" in app.control.pool_restart(reload=True, reply=True, **ASK)[0][NODE]
    assert app.send_task("version").get(timeout=TIMEOUT)[0] == "the second"


def test_secrets_are_masked_and_code_is_not_loaded_unasked(redis_url, project):
    backend = redis_url.replace("://", "://user:hunter2@")
    routes = {"x": {"queue": "visible", "headers": {"api_key": "hunter2"}}}
    app = project.app(redis_url, backend, task_routes=routes)
    project.worker(app, "-n", NODE)
    inspect = app.control.inspect(**ASK)
    for answer in map(str, (inspect.conf(), inspect.report())):
        assert "visible" in answer
        assert "hunter2" not in answer
    (reply,) = app.control.pool_restart(["json"], reply=True, **ASK)
    assert "worker_pool_restarts" in reply[NODE]["error"]


def test_a_killed_client_leaves_no_key_for_good(redis_url, project):
    project.worker(project.app(redis_url), "-n", NODE)
    with closing(redis.Redis.from_url(redis_url)) as store:
        before = set(store.keys())
        store.config_resetstat()
        client = project.start(OURS, "-b", redis_url, "status", "-t", "60")
        # It is killed once a reply has been pushed to it.
        wait_until(lambda: "cmdstat_lpush" in store.info("commandstats"))
        client.kill()
        left = {key: store.ttl(key) for key in set(store.keys()) - before}
    assert left
    assert -1 not in left.values(), left


def test_a_receiver_survives_a_cut_connection(broker_url, project, proxy_to):
    proxy, sender = proxy_to(broker_url), project.app(broker_url)
    with project.app(proxy.url).events.Receiver() as receiver:
        sender.events.send("my-type", step="before")
        assert next(receiver.events(TIMEOUT))["step"] == "before"
        proxy.refuse()
        assert list(receiver.events(0.3)) == []
        proxy.restore()

        def heard():
            sender.events.send("my-type", step="after")
            return next(receiver.events(0.1), None)

        assert wait_until(heard)["step"] == "after"


def test_snapshots_follow_a_task_and_stay_as_they_were(broker_url, project, journal):
    app, seen = project.app(broker_url), []
    with app.events.Receiver() as receiver:
        worker = project.worker(app, "-n", NODE, "-E")
        task_id = app.send_task("hold", ["a"]).id

        def snapshot_in(wanted):
            def save(state):
                seen.append(state)
                receiver.should_stop = True

            def reached():
                receiver.should_stop = False
                receiver.snapshots(save, 0.05, cluster)
                return wanted(seen[-1]) and seen[-1]

            return wait_until(reached)

        cluster = app.events.State()
        running = snapshot_in(lambda s: task_id in s.tasks and s.tasks[task_id].state == "STARTED")
        journal.release("a")
        worker.stop()
        last = snapshot_in(lambda state: state.workers[NODE].status(0) == "offline")
    task = last.tasks[task_id]
    assert (task.name, task.state, task.worker, task.result) == ("hold", "SUCCESS", NODE, "'a'")
    assert running.tasks[task_id].state == "STARTED"
