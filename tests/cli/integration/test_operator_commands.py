"""The commands for operators, given only a broker's URL."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from celery_wire.cli.main import main
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT, wait_until

NODE = "node@test"
TO_NODE = ("-d", NODE, "-t", str(TIMEOUT))
HOSTILE = "[red]x[/b]\x1b]0;t\x07\x9b"


@pytest.fixture
def cli(redis_url):
    def run(*words, broker=redis_url, typed=None):
        options = ["-b", broker, "--result-backend", redis_url]
        # With colour on, click strips no terminal codes that would otherwise go unseen.
        return CliRunner().invoke(main, [*options, *words], typed, None, False, color=True)

    return run


def assert_is_text(output):
    assert "[red]x[/b]" in output
    assert not set(output) & set("\x1b\x07\x9b")


def test_status_inspect_and_control(cli, redis_url, project, journal):
    nobody = cli("status", "-t", "0.05", "--json")
    assert (nobody.exit_code, json.loads(nobody.stdout)) == (69, {})
    app = project.app(redis_url, redis_url)
    project.worker(app, "-n", NODE)
    assert cli("status", *TO_NODE).stdout.split() == ["worker", "answer", NODE, "pong"]
    absent = cli("status", "-d", f"{NODE},absent@test", "-t", "0.05")
    assert (absent.exit_code, "absent@test" in absent.stderr) == (69, True)

    app.send_task("hold", ["a"], shadow=HOSTILE)
    journal.wait_for("a")
    waiting = app.send_task("echo", [HOSTILE])
    app.send_task("echo", [HOSTILE], countdown=600)
    wait_until(lambda: "eta" in cli("inspect", "scheduled", *TO_NODE).stdout)
    for words in (["active"], ["reserved"], ["scheduled"], ["stats"], ["query_task", waiting.id]):
        assert_is_text(cli("inspect", *words, *TO_NODE).stdout)
    reserved = cli("inspect", "reserved", "safe=false", "--json", *TO_NODE).stdout
    assert_is_text(reserved)
    assert json.loads(reserved)[NODE][0]["args"] == [HOSTILE]

    assert cli("control", "revoke", "task_id=x", "task_id=y", *TO_NODE).exit_code == 0
    assert json.loads(cli("inspect", "revoked", "--json", *TO_NODE).stdout) == {NODE: ["x", "y"]}
    refused = cli("control", "rate_limit", "missing", "1/s", *TO_NODE)
    assert (refused.exit_code, "unknown task" in refused.stdout) == (1, True)
    assert cli("control", "shutdown", *TO_NODE).exit_code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("inspect shutdown", "changes a worker"),
        ("control revoke", "task_id"),
        ("control pool_grow many", "Expected `int`"),
        ("control pool_grow 1 2", "too many values"),
        ("control revoke_by_stamped_headers batch", "name=value"),
        ("call echo -a {}", "JSON array"),
        ("events", "needs a terminal"),
    ],
)
def test_bad_usage_names_its_cause(cli, words, cause):
    outcome = cli(*words.split())
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True), outcome.output


def test_call_and_result(cli, redis_url, project):
    echoed = cli("call", "echo", "-k", json.dumps({"value": HOSTILE})).stdout.strip()
    pending = cli("result", echoed, "-t", "0.05", "--json")
    assert (pending.exit_code, json.loads(pending.stdout)["status"]) == (1, "PENDING")
    app = project.app(redis_url, redis_url)
    project.worker(app)
    assert_is_text(cli("result", echoed, "-t", "60").stdout)
    assert json.loads(cli("result", echoed, "--json").stdout)["result"] == HOSTILE
    status, failed = project.run(OURS, "-A", app.main, "call", "fail", "-a", json.dumps([HOSTILE]))
    assert status == 0, failed
    failure = cli("result", failed.strip(), "-t", "60", "--traceback")
    assert (failure.exit_code, "OutOfStock" in failure.stdout) == (1, True)
    assert_is_text(failure.stdout)


def test_purge_asks_first(cli, broker_url):
    for queue in ("celery", "celery", "other"):
        cli("call", "echo", "--queue", queue, broker=broker_url)
    for typed in ("n\n", "\n", ""):
        assert cli("purge", broker=broker_url, typed=typed).exit_code == 1
    assert "Deleted 2 tasks" in cli("purge", broker=broker_url, typed="y\n").stdout
    assert "Deleted 1 task from" in cli("purge", "-fQ", "other,none", broker=broker_url).stdout


def test_events_dump(broker_url, project):
    dump = project.start(OURS, "-b", broker_url, "events", "--dump")
    dump.wait_for_log("Listening")
    project.app(broker_url).events.send("task-received", uuid="a", name=HOSTILE)
    dump.wait_for_log("}\n")
    assert_is_text(dump.log)
    assert json.loads(dump.log.splitlines()[-1])["name"] == HOSTILE


def test_the_live_view(redis_url, project):
    app, screen = project.app(redis_url), bytearray()
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name(OURS), "-b", redis_url, "events"]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "24"}
    view = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=terminal)

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 2**16))
        return text in screen

    try:
        wait_until(lambda: shows(b"No task events yet"))
        app.events.send("worker-heartbeat", freq=600)
        app.events.send("task-received", uuid="a", name=HOSTILE, args=HOSTILE)
        wait_until(lambda: shows(b"online") and shows(b"RECEIVED 1") and shows(b"[red]x[/b]"))
        view.send_signal(signal.SIGINT)
        wait_until(lambda: shows(b"\x1b[?1049l"))  # The user's screen is back.
        assert view.wait(TIMEOUT) == 0
        assert b"\x1b]0;" not in screen
    finally:
        view.kill()
        view.wait()
        os.close(ours)
        os.close(theirs)
