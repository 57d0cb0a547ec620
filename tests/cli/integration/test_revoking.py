"""Every form of revoke is recorded on the broker, and the command says what came of it."""

import json

import pytest
from click.testing import CliRunner

from celery_wire.cli.main import main
from celery_wire.protocol.safety.revocation import Revocation
from tests.support.project import CELERY, OURS
from tests.support.workers import NODE, ending_of, ready_worker

BRIEFLY = ("-t", "0.05")
RECORDED = "is recorded on the broker"


def control(url, words):
    return CliRunner().invoke(main, ["-b", url, "control", *words.split(), *BRIEFLY, "--json"])


def recorded(app):
    return [revocation for revocation, _ in app.broker.revocations.read()]


def test_each_form_with_no_worker_running(broker_url, project):
    app = project.app(broker_url)
    for words, revocation, status in [
        ("revoke a b", Revocation(["a", "b"]), 0),
        ("revoke_by_stamped_headers batch=1", Revocation(stamps={"batch": ["1"]}), 0),
        # No worker has confirmed that it stopped the task, or the one that was named has not.
        ("revoke c terminate=true", Revocation(["c"]), 69),
        ("terminate KILL d", Revocation(["d"]), 69),
        (f"revoke e -d {NODE}", Revocation(["e"]), 69),
    ]:
        outcome = control(broker_url, words)
        assert (outcome.exit_code, json.loads(outcome.stdout)) == (status, {}), words
        assert RECORDED in outcome.stderr
        assert "within 0.05 s" in outcome.stderr
        assert recorded(app).count(revocation) == 1
    outcome = control(broker_url, "pool_grow")
    assert (outcome.exit_code, RECORDED in outcome.stderr) == (69, False)


def test_each_form_from_python(redis_url, project):
    app = project.app(redis_url)
    app.control.revoke("a", destination=NODE)
    app.control.terminate(("b",), pattern="*")
    app.control.broadcast("revoke", {"task_id": ("c", "d")})
    app.control.broadcast("terminate", {"task_id": "e", "signal": 9})
    app.control.broadcast("revoke_by_stamped_headers", {"headers": ["batch=1"]})
    app.control.broadcast("revoke", {"task_id": 5})
    app.control.broadcast("query_task", {"task_id": "f"})
    ids = [Revocation(list(each)) for each in ("a", "b", "cd", "e")]
    assert recorded(app) == [*ids, Revocation(stamps={"batch": ["1"]})]


def test_a_record_that_is_refused_is_reported(amqp_url, vhost):
    vhost.permit_only(r".*pidbox$")
    outcome = control(amqp_url, "revoke a")
    assert (outcome.exit_code, "is not recorded" in outcome.stderr) == (69, True)


@pytest.mark.parametrize(
    ("broker_url", "library"), [("amqp_url", OURS), ("redis_url", CELERY)], indirect=["broker_url"]
)
def test_a_later_worker_discards_the_task(broker_url, redis_url, project, journal, library):
    app = project.app(broker_url, redis_url, library=library)
    revoked, spared = (app.send_task("record", [token]) for token in ("revoked", "spared"))
    status, output = project.run(OURS, "-A", app.main, "control", "revoke", revoked.id, *BRIEFLY)
    assert (status, RECORDED in output) == (0, True)
    ready_worker(project, app)
    assert (ending_of(spared), ending_of(revoked)) == ("spared", "TaskRevokedError")
    assert journal.runs("revoked") == []
