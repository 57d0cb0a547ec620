"""What docs/operating.md says, but for migration."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from celery_wire.cli.pidfile import owner_of
from celery_wire.worker.health import why_unhealthy
from tests.support.project import CELERY, OURS, ROOT
from tests.support.waiting import TIMEOUT, wait_until

SOURCE = """
import logging

@app.task(name="speak")
def speak(text):
    logging.getLogger("proj").warning(text)

@app.task(name="version")
def version():
    return "first"

app.on_worker_ready(lambda: journal.record("ready"))
app.on_worker_stop(lambda: journal.record("stop"))
app.on_process_stop(lambda: journal.record("process stop"))
"""

NOT_READY = "the worker is not consuming, or cannot store outcomes. Its log has the cause"


def edit(project, app):
    path = project.directory / f"{app.main}.py"
    path.write_text(path.read_text().replace('"first"', '"the second"'))


def test_files_a_restart_and_a_second_term(redis_url, project, journal):
    app, folder = project.app(redis_url, redis_url, SOURCE), project.directory / "run"
    command = ["-A", app.main, "worker", "-c", "1", "-n", "w@box.example", "--purge"]
    command += ["--pidfile", "run/%n.pid", "--logfile", "run/%n.%h.%d.%i%I.log"]
    worker = project.start(OURS, *command)
    assert psutil.Process(journal.wait_for("ready")["pid"]).ppid() == worker.pid
    assert "celery-wire worker w@box.example" in worker.log
    assert (folder / "w.pid").read_text() == f"{worker.pid}\n"
    status, output = project.run(OURS, *command)
    assert status == 1
    assert f"already running, as pid {worker.pid}" in output

    log = folder / "w.box.example.example.1-1.log"
    for _ in ("before rotation", "after"):
        result = app.send_task("speak", ["one\n[forged]"])
        result.get(timeout=TIMEOUT)
        assert log.read_text().endswith(f"] speak[{result.id}]: one\n  [forged]\n")
        log.unlink()

    running = app.send_task("hold", ["across"])
    journal.wait_for("across")
    edit(project, app)
    os.kill(worker.pid, signal.SIGHUP)
    main_log = folder / "w.box.example.example.0.log"
    wait_until(lambda: "Warm shutdown" in main_log.read_text())
    unpurged = app.send_task("version")
    journal.release("across")
    assert running.get(timeout=TIMEOUT) == "across"
    assert unpurged.get(timeout=TIMEOUT) == "the second"
    assert owner_of(folder / "w.pid") == worker.pid
    assert [len(journal.runs(each)) for each in ("across", "stop", "process stop")] == [1, 1, 1]

    app.send_task("hold", ["cut off"])
    journal.wait_for("cut off")
    os.kill(worker.pid, signal.SIGTERM)
    wait_until(lambda: main_log.read_text().count("Warm shutdown") == 2)
    assert worker.stop() == 0
    assert app.broker.admin.counts("celery").ready == 1
    assert not (folder / "w.pid").exists()


def test_health_is_true_only_while_consuming(redis_url, proxy_to, project, journal, monkeypatch):
    proxy, path = proxy_to(redis_url), project.directory / "run" / "health"
    monkeypatch.setenv("CELERY_WIRE_WORKER_HEALTH_FILE", str(path))
    app = project.app(proxy.url)
    assert project.run(OURS, "health") == (1, f"Error: {NOT_READY}\n")
    worker = project.worker(app)
    wait_until(lambda: not why_unhealthy(path))
    assert project.run(OURS, "health") == (0, "consuming\n")
    proxy.refuse()
    wait_until(lambda: why_unhealthy(path) == NOT_READY)
    proxy.restore()
    wait_until(lambda: not why_unhealthy(path))
    # Nobody collects its exit status, so its pid stays in use.
    worker.signal_group(signal.SIGKILL)
    wait_until(lambda: why_unhealthy(path) == "the worker has died")

    worker = project.worker(app)
    project.app(redis_url).send_task("hold", ["last"])
    journal.wait_for("last")
    wait_until(lambda: not why_unhealthy(path))
    worker.signal_group(signal.SIGTERM)
    wait_until(lambda: why_unhealthy(path) == NOT_READY)
    assert worker.running


@pytest.fixture
def multi(project):
    """Its nodes leave the process group, so `project` cannot end them."""
    yield lambda *words: project.run(OURS, "multi", *words)
    for pid in filter(None, map(owner_of, project.directory.glob("*.pid"))):
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def test_multi_starts_restarts_and_stops(redis_url, project, multi):
    app = project.app(redis_url, redis_url)
    # The names hold the letters of multi's own -b and -h.
    nodes = ["web", "high"]
    words = [*nodes, "-A", app.main, "-Q:web", "mail", "-c:high", "2", "-c", "1"]

    def pids():
        return [owner_of(project.directory / f"{node}.pid") for node in nodes]

    status, output = multi("start", *words)
    assert status == 0, output
    first = pids()
    web, high = ((project.directory / f"{node}.log").read_text() for node in nodes)
    assert re.search(r"queues +mail\n.*up to 1 ", web)
    assert re.search(r"queues +celery\n.*up to 2 ", high)
    assert multi("start", *words)[1].count("already running") == 2
    assert multi("restart", "web", *words[2:])[0] == 0
    assert pids()[0] not in (None, first[0])
    assert pids()[1] == first[1]
    assert app.send_task("echo", [1], queue="mail").get(timeout=TIMEOUT) == 1
    assert multi("stop", *nodes)[1].count(": stopped") == 2
    assert pids() == [None, None]

    status, output = multi("start", "1", "-A", "absent")
    assert status == 1
    assert re.search(r"(?s)celery1@.*did not start.*absent", output)


def test_multi_stopwait_waits_for_a_celery_apps_task(redis_url, project, journal, multi):
    app = project.app(redis_url, redis_url, "", CELERY)
    status, output = multi("start", "w", "-A", app.main, "-c", "1", "-Ofair")
    assert status == 0, output
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    stopping = project.start(OURS, "multi", "stopwait", "w")
    wait_until(lambda: "Warm shutdown" in (project.directory / "w.log").read_text())
    assert stopping.running
    journal.release("held")
    assert (stopping.wait(), ": stopped" in stopping.log, held.state) == (0, True, "SUCCESS")
    assert not (project.directory / "w.pid").exists()


def test_multi_takes_celerys_ranges_and_options(redis_url, project, multi):
    app = project.app(redis_url, redis_url)
    words = "2", "-n", "box", "--workdir", str(project.directory)
    status, output = multi("start", *words, "-A", app.main, "-c", "1", "-Q:1-2", "a", "-c:2-3", "2")
    assert status == 0, output
    for number in (1, 2):
        log = (project.directory / f"celery{number}.log").read_text()
        assert re.search(rf"(?s)celery{number}@box\n.*queues +a\n.*up to {number} ", log)
    assert multi("kill", *words)[1].count(": stopped") == 2
    assert "shutdown" not in (project.directory / "celery1.log").read_text()
    assert multi("stop_verify", *words)[1].count(": not running") == 2


def test_reload_restarts_on_a_change(redis_url, project):
    app = project.app(redis_url, redis_url, SOURCE)
    worker = project.worker(app, "--reload")
    edit(project, app)
    worker.wait_for_log(" ready.", 2)
    assert app.send_task("version").get(timeout=TIMEOUT) == "the second"
    assert worker.stop() == 0
    assert worker.log.count("Warm shutdown") == 2


def test_queues_counts_every_kind(broker_url, project, journal):
    app = project.app(broker_url)
    project.worker(app)
    app.send_task("unknown")
    app.send_many("echo", [([1], {})] * 2, countdown=3600)
    app.send_many("echo", [([1], {})] * 3, queue="idle")
    holdings = app.broker.admin
    wait_until(lambda: (c := holdings.counts("celery")).parked == 2 and c.quarantined == 1)
    app.send_task("hold", ["running"])
    journal.wait_for("running")

    def counted():
        _, output = project.run(OURS, "-A", app.main, "queues", "--json", "-Q", "celery,idle")
        counts = "queue", "ready", "running", "parked", "quarantined"
        rows = [{name: row[name] for name in counts} for row in json.loads(output)]
        return rows[0]["running"] and rows  # A loaded worker can answer too late.

    assert wait_until(counted) == [
        {"queue": "celery", "ready": 0, "running": 1, "parked": 2, "quarantined": 1},
        {"queue": "idle", "ready": 3, "running": 0, "parked": 0, "quarantined": 0},
    ]


def test_the_shell_has_the_tasks_at_hand(redis_url, project):
    app = project.app(redis_url)
    shell = subprocess.run(
        [sys.executable, "-m", "celery_wire", "-A", app.main, "shell"],
        input="group(echo.s(1), echo.s(2)).delay()\nprint(app.main, echo(6 * 7))\n",
        cwd=project.directory,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert f"{app.main} 42" in shell.stdout, shell.stderr
    assert app.broker.admin.counts("celery").ready == 2
