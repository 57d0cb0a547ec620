"""The outcome of a case, and the verdict for a role and feature."""

import pytest

from celery_conform.reports.verdicts import Result, cells, decide, unchecked
from tests.support.sample_spec import REQUIREMENTS, SPEC


@pytest.mark.parametrize(
    ("checked", "missing"),
    [([], ["TASK-001", "TASK-004"]), (["TASK-001"], ["TASK-004"]), (["TASK-001", "TASK-004"], [])],
)
def test_only_an_observable_must_needs_a_case(checked, missing):
    assert unchecked(REQUIREMENTS, checked) == missing


@pytest.mark.parametrize(
    ("error", "is_must", "known_to_fail", "outcome"),
    [
        (None, True, False, "pass"),
        (None, True, True, "fail"),
        (None, False, True, "fail"),
        (AssertionError(), True, False, "fail"),
        (AssertionError(), True, True, "known failure"),
        (AssertionError(), False, False, "warning"),
        (AssertionError(), False, True, "warning"),
        (KeyError(), True, True, "harness error"),
        (KeyError(), False, False, "harness error"),
    ],
)
def test_outcomes(error, is_must, known_to_fail, outcome):
    assert decide(error, is_must=is_must, known_to_fail=known_to_fail) == outcome


@pytest.mark.parametrize(
    ("outcomes", "checked", "cell"),
    [
        (["unsupported"], "TASK-001", "unsupported"),
        (["pass", "unsupported"], "TASK-001", "pass 1/1"),
        (["pass", "warning"], "TASK-001", "warning 1/2"),
        (["pass"], "TASK-003", "incomplete 1/1"),
        (["pass", "warning", "known failure"], "TASK-001", "known failure 1/3"),
        (["known failure", "harness error"], "TASK-001", "harness error 0/2"),
        (["harness error", "fail", "pass"], "TASK-003", "fail 1/3"),
    ],
)
def test_verdicts(outcomes, checked, cell):
    results = [Result("a.b", "redis", "producer", "core", [checked], each) for each in outcomes]
    assert [str(each) for each in cells(SPEC, results)] == [cell]


@pytest.mark.parametrize(("core", "conforms"), [("warning", True), ("known failure", False)])
def test_a_feature_conforms_only_if_the_core_does(core, conforms):
    results = [
        Result("a.b", "redis", "worker", "core", [], core),
        Result("a.c", "redis", "worker", "eta", ["TASK-004"], "pass"),
    ]
    assert cells(SPEC, results)[1].conforms is conforms


@pytest.mark.parametrize(("role", "conforms"), [("result-reader", True), ("producer", False)])
def test_a_core_with_no_results_counts_only_if_it_requires_nothing(role, conforms):
    (cell,) = cells(SPEC, [Result("a.b", "redis", role, "eta", [], "pass")])
    assert cell.conforms is conforms
