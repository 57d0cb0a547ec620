"""Every MUST has a case, and every case names requirements that the spec has."""

import json

import pytest

from celery_conform.reports.verdicts import unchecked
from celery_conform.spec.requirements import BROKERS, load_spec
from tests.support.case_listing import collect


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
