"""The mutants still fit the reference, the spec and the cases. `tox -e mutants` runs them."""

import json

import pytest

from celery_conform.spec.requirements import BROKERS
from conformance.mutants.catalog import load_mutants
from tests.support.case_listing import collect

MUTANTS = load_mutants()


@pytest.fixture(scope="module")
def cases():
    done = collect("conformance")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads(done.stdout.partition("cases:")[2].splitlines()[0])
    return {each: {case: ids for case, broker, ids in rows if broker == each} for each in BROKERS}


@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_applies_and_has_a_case_that_checks_its_requirement(mutant, cases):
    assert mutant.old != mutant.new
    source = mutant.source()
    if mutant.file.endswith(".py"):
        compile(source, mutant.file, "exec")
    assert mutant.broken.is_must
    assert mutant.unrelated_case(cases[mutant.broker]) not in mutant.own_cases(cases[mutant.broker])
