"""What a sender has hidden, and what a task returns, stay off the screen and out of the log."""

import json

import pytest

from tests.support.commands import cli
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import NODE, ready_worker

TO_NODE = "-d", NODE, "-t", str(TIMEOUT)
HIDDEN = {"argsrepr": "(...)", "kwargsrepr": "{...}"}


@pytest.mark.parametrize(("library", "program"), [(OURS, OURS), (CELERY, OURS), (CELERY, CELERY)])
def test_inspect_shows_no_hidden_argument(library, program, redis_url, project, journal):
    entry = {"task": "echo", "schedule": 3600, "args": ["made-up"], "kwargs": {"a": "made-up"}}
    source = 'app.add_periodic_task(3600, app.signature("echo", ["made-up"]))\napp.conf'
    app = project.app(redis_url, None, source, library, beat_schedule={"nightly": entry})
    quick = ["--without-mingle"] if library == CELERY else []
    worker = project.start(
        program, "-A", app.main, "worker", "-n", NODE, "-c", "1", "-linfo", *quick
    )
    worker.wait_for_log(" ready.")
    running = app.send_task("hold", ["made-up"], **HIDDEN)
    journal.wait_for("made-up")
    waiting = app.send_task("echo", [], {"value": "made-up"}, **HIDDEN)
    parked = app.send_task("echo", ["made-up"], countdown=600, **HIDDEN)
    wait_until(lambda: parked.id in cli(redis_url, "inspect", "scheduled", *TO_NODE).stdout)
    commands = {
        **{"active": "started", "reserved": waiting.id, "scheduled": parked.id},
        **{f"query_task {running.id} {waiting.id}": running.id, "conf": "nightly"},
    }
    for command, expected in (
        commands | ({"report": "nightly"} if program == OURS else {})
    ).items():
        shown = cli(redis_url, "inspect", *command.split(), *TO_NODE).stdout
        assert (expected in shown, "made-up" in shown) == (True, False), shown
    assert "made-up" in cli(redis_url, "inspect", "active", "safe=false", *TO_NODE).stdout


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_json_log_has_tracebacks_and_what_tasks_print(library, redis_url, project):
    source = """
        import sys

        @app.task(name="charge")
        def charge():
            print("calling", "the gateway")
            print("no answer", file=sys.stderr, end="")
            sys.stderr.flush()
            raise ConnectionError("the gateway is down")

        @app.task(name="token")
        def token():
            return "made-up"
    """
    app = project.app(redis_url, redis_url, source, library)
    worker = ready_worker(project, app, "--log-format=json")
    for name in ("charge", "token"):
        app.send_task(name).get(timeout=TIMEOUT, propagate=False)
    assert worker.stop() == 0
    lines = [line for line in worker.log.splitlines() if line.startswith("{") or library == OURS]
    records = [record for record in map(json.loads, lines) if record["task_name"] == "charge"]
    assert {"the gateway", "no answer"} <= {r["message"].removeprefix("calling ") for r in records}
    assert ["in charge" in r["traceback"] for r in records if "traceback" in r] == [True]
    # A Celery app's log is Celery's own.
    assert ("made-up" in worker.log) == (library == CELERY)
