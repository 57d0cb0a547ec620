"""The mutants still fit the reference, the spec and the cases. `tox -e mutants` runs them."""

import json

import pytest

from celery_conform.spec.requirements import ROLES
from conformance.mutants.__main__ import coverage
from conformance.mutants.catalog import REQUIREMENTS, ROOT, load_mutants
from tests.support.case_listing import collect

MUTANTS = load_mutants()


@pytest.fixture(scope="module")
def checked_by():
    done = collect("conformance")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads(done.stdout.partition("cases:")[2].splitlines()[0])
    return {(case, broker): ids for case, broker, ids in rows}


@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_applies_and_names_a_case_that_checks_its_requirement(mutant, checked_by):
    assert mutant.old != mutant.new
    source = mutant.source()
    if mutant.file.endswith(".py"):
        compile(source, mutant.file, "exec")
    assert mutant.broken.is_must
    assert mutant.requirement in checked_by[mutant.case, mutant.broker]
    unrelated = checked_by[mutant.unrelated_case, mutant.broker]
    assert mutant.requirement not in unrelated
    assert REQUIREMENTS[unrelated[0]].role == mutant.broken.role


def test_every_role_has_a_mutant():
    assert {mutant.broken.role for mutant in MUTANTS.values()} == set(ROLES)


def test_the_docs_give_the_table_and_no_chapter_is_left_out():
    table = coverage(MUTANTS.values())
    assert "| 0 |" not in table
    assert table in (ROOT / "docs" / "mutants.md").read_text()
