"""Remote control between our programs, Celery's and Flower."""

import json
import socket
from contextlib import suppress
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest

from celery_wire import TaskRevokedError
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until

NODE = "node@test"
ASK = {"destination": [NODE], "timeout": TIMEOUT}


def wait_for_celery(app):
    """On Redis it subscribes to commands only after it has logged that it is ready."""
    wait_until(lambda: app.control.ping(NODE))


def test_celerys_commands_drive_our_worker(broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url)
    worker = project.worker(app, "-n", NODE)

    def celery(group, *words):
        options = ["-d", NODE, "-t", str(TIMEOUT), "--json"]
        status, output = project.run(CELERY, "-b", broker_url, group, *options, *words)
        assert status == 0, output
        return json.loads(output.splitlines()[-1])

    held = app.send_task("hold", ["a"])
    pid = journal.wait_for("a")["pid"]
    (active,) = celery("inspect", "active")[NODE]
    assert (active["id"], active["args"], active["worker_pid"]) == (held.id, ["a"], pid)
    celery("control", "terminate", "KILL", held.id)
    with pytest.raises(TaskRevokedError):
        held.get(timeout=TIMEOUT)
    theirs = project.app(broker_url, library=CELERY).control
    theirs.add_consumer("extra", reply=True, **ASK)
    assert app.send_task("echo", [1], queue="extra").get(timeout=TIMEOUT) == 1
    theirs.shutdown()
    assert worker.wait() == 0


def test_we_drive_celerys_worker(broker_url, redis_url, project, journal):
    worker = project.worker(project.app(broker_url, redis_url, library=CELERY), "-n", NODE)
    app = project.app(broker_url, redis_url)
    inspect = app.control.inspect(**ASK)
    wait_for_celery(app)

    def ours(*words):
        status, output = project.run(OURS, "-b", broker_url, *words, "-d", NODE, "-t", "60")
        assert status == 0, output
        return output

    assert app.control.ping(**ASK) == [{NODE: {"ok": "pong"}}]
    ours("control", "rate_limit", "echo", "10/m")
    assert "echo [rate_limit=10/m]" in inspect.registered()[NODE]
    app.control.add_consumer("extra", reply=True, **ASK)
    assert {queue["name"] for queue in inspect.active_queues()[NODE]} == {"celery", "extra"}
    held = app.send_task("hold", ["a"], queue="extra")
    journal.wait_for("a")
    wait_until(lambda: inspect.active()[NODE])
    assert held.id in ours("inspect", "active")
    assert inspect.query_task(held.id)[NODE][held.id][0] == "active"
    assert "error" not in ours("control", "terminate", "9", held.id)
    with pytest.raises(TaskRevokedError):
        held.get(timeout=TIMEOUT)
    assert inspect.revoked() == {NODE: [held.id]}
    app.control.shutdown()
    worker.wait_for_log("Got shutdown from remote")


def test_workers_on_one_queue_learn_each_others_revokes(broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url)
    theirs = project.app(broker_url, redis_url, library=CELERY)

    def revoked(node):
        return set(app.control.inspect(node, timeout=TIMEOUT).revoked()[node])

    first = project.worker(app, "-n", "first@test")
    app.control.revoke("from-ours", destination="first@test", reply=True, timeout=TIMEOUT)
    options = ["-c", "1", "-l", "info", "-n", NODE, "--without-gossip", "--prefetch-multiplier=1"]
    project.start(CELERY, "-A", theirs.main, "worker", *options).wait_for_log(" ready.")
    wait_for_celery(app)
    assert revoked(NODE) == {"from-ours"}
    first.stop()
    app.control.revoke("from-celery", reply=True, **ASK)
    project.worker(app, "-n", "second@test")
    assert revoked("second@test") == {"from-ours", "from-celery"}

    for task_id in ("from-ours", "from-celery"):
        app.send_task("record", ["revoked"], task_id=task_id)

    # More than either worker takes for itself.
    for _ in range(8):
        app.send_task("hold", ["shared"])
    wait_until(lambda: {run["worker"] for run in journal.runs("shared")} == {NODE, "second@test"})
    assert journal.runs("revoked") == []


def test_flower_shows_our_worker_and_revokes_its_task(broker_url, redis_url, project, monkeypatch):
    monkeypatch.setenv("FLOWER_UNAUTHENTICATED_API", "true")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def flower(path, data=None):
        url = f"http://127.0.0.1:{port}/{path}"
        with suppress(URLError), build_opener(ProxyHandler({})).open(url, data, TIMEOUT) as page:
            return page.read().decode()
        return "{}"

    project.start(CELERY, "-b", broker_url, "flower", "--address=127.0.0.1", f"--port={port}")
    app = project.app(broker_url, redis_url)
    project.worker(app, "-n", NODE, "-E")
    wait_until(lambda: json.loads(flower("api/workers?status=true")).get(NODE))
    held = app.send_task("hold", ["a"])

    def shown():
        return json.loads(flower("api/tasks")).get(held.id, {})

    wait_until(lambda: shown().get("state") == "STARTED")
    assert (shown()["name"], shown()["worker"]) == ("hold", NODE)
    wait_until(lambda: flower("api/workers?refresh=true") and held.id in flower(f"worker/{NODE}"))
    flower(f"api/task/revoke/{held.id}?terminate=true", b"")
    wait_until(lambda: shown()["state"] == "REVOKED")
    with pytest.raises(TaskRevokedError):
        held.get(timeout=TIMEOUT)
