"""The cases and the spec agree."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from celery_conform.reports.verdicts import unchecked
from celery_conform.spec.requirements import BROKERS, load_spec

LIST_CASES = """
import json, sys, pytest
from celery_conform.plugin.collection import CASE

class Lister:
    def pytest_collection_finish(self, session):
        cases = [item.stash[CASE] for item in session.items if CASE in item.stash]
        rows = [[case.id, case.broker, [each.id for each in case.requirements]] for case in cases]
        print("cases:", json.dumps(rows))

sys.exit(pytest.main(["--impl=celery", "--co", "-qqq", *sys.argv[1:]], plugins=[Lister()]))
"""


def collect(path):
    root = Path(__file__).parents[2]
    prelude = "import sys; sys.path.insert(0, 'conformance')"
    command = [sys.executable, "-c", prelude + LIST_CASES, "-c", "pyproject.toml", str(path)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def cases():
    done = collect("conformance")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.partition("cases:")[2].splitlines()[0])


@pytest.mark.parametrize("broker", BROKERS)
def test_every_must_has_a_case_or_a_reason(cases, broker):
    checked = {id for _, where, ids in cases if where == broker for id in ids}
    applicable = [each for each in load_spec().requirements.values() if each.applies_to(broker)]
    assert unchecked(applicable, checked) == []


def test_case_ids_are_unique(cases):
    assert len({(id, broker) for id, broker, _ in cases}) == len(cases)


def test_a_case_that_names_an_unknown_requirement_stops_the_run(tmp_path):
    case = tmp_path / "test_new.py"
    case.write_text('import pytest\n@pytest.mark.checks("TASK-999")\ndef test_it(harness): pass\n')
    done = collect(case)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "new.it names TASK-999, which the spec does not have" in done.stderr
