"""A run with real Celery as the peer finds a fault, says so in words, and gives no verdict."""

import json
import os

import pytest

from celery_conform.servers.base import reserved_port
from tests.support.conform_command import TOY, conform, run, validate, write_manifest


def test_reports_each_direction_and_uses_none_of_the_users_celery(tmp_path):
    write_manifest(tmp_path, roles="producer = []\nworker = []", command=[*TOY, "runs-twice"])
    (tmp_path / "celery.py").write_text("raise SystemExit('the Celery of the user')")
    with reserved_port() as port:
        users = {"CELERY_BROKER_URL": f"redis://127.0.0.1:{port}", "PYTHONPATH": str(tmp_path)}
        options = ["--against=celery-5.6", "--broker=redis", "-n0", "-k", "many_tasks"]
        status, output = run(tmp_path, *options, env=os.environ | users)

    assert status == pytest.ExitCode.TESTS_FAILED, output
    report = json.loads((tmp_path / "report.json").read_text())
    validate("against-report", report)
    assert "verdicts" not in report
    (peer,) = report["peers"]
    assert (peer["name"], peer["version"]) == ("Celery", "5.6.3")
    ran = [each for each in peer["cases"] if each["outcome"] not in ("not run", "not claimed")]
    problem = (
        "The producer of Celery 5.6.3 sent task 1, and the worker of toy 1 ran it 2 times, not 1."
    )
    assert [(each["direction"], each["outcome"], each["problem"]) for each in ran] == [
        ("to-celery", "works", None),
        ("from-celery", "broken", problem),
    ]
    assert problem in output
    assert "works (" not in output
    assert "This is not a conformance verdict." in output
    status, output = conform(tmp_path, "badge", "report.json")
    assert status == 1
    assert "--against, which gives no verdicts" in output
