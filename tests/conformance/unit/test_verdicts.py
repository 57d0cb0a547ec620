"""The outcome of a case, and the verdict for a role and feature."""

from dataclasses import replace

import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.harness.planning import plan_case
from celery_conform.reports.text import why_skipped
from celery_conform.reports.verdicts import Result, cells, decide, unchecked
from celery_conform.spec.requirements import Spec, load_spec, parse_requirements
from tests.support.sample_spec import REQUIREMENTS

CHAPTER = """\
- **A-1** (worker, core): A worker MUST work.
- **A-2** (worker, core): A worker SHOULD be kind.
- **A-3** (worker, core): A worker MUST think. *Not observable:* it leaves no trace.
- **A-4** (worker, eta): A worker MUST wait.
- **A-5** (result-reader, eta): A reader MUST wait.
"""
LATER = "- **A-6** (worker, {}, {} in 1.1): A worker MUST rest."


def judge(*rows, cell=("worker", "core"), later="", brokers=("redis",), only_with=()):
    """Each row is a case: a requirement, then its outcomes. `needs` makes it inapplicable."""
    requirements = {each.id: each for each in parse_requirements(CHAPTER + later)}
    requirements["A-1"] = replace(requirements["A-1"], only_with=only_with)
    spec = Spec(requirements, ("core", "eta", "retry", "pool"))
    claims = {"worker": ("eta", "pool"), "result-reader": ("eta",)}
    cases, results = [], []
    for number, (id, *outcomes) in enumerate(rows):
        needs = ["retry"] if outcomes == ["needs"] else []
        cases.append(case := plan_case(spec, f"a.b{number}", "redis", [id], needs))
        for outcome in ["unsupported"] if needs else outcomes:
            results.append(Result(case.id, "redis", case.role, case.feature, [id], outcome))
    grid = cells(spec, Manifest("toy", "1", brokers, claims, ("toy",)), cases, results)
    return next(each for each in grid if (each.role, each.feature) == cell)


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
    ("rows", "text", "conforms"),
    [
        ([["A-1", "pass"], ["A-1", "pass"]], "pass 2/2", True),
        ([["A-1", "pass"], ["A-2", "warning"]], "warning 1/2", True),
        ([["A-1", "pass"], ["A-1", "needs"]], "pass 1/1", True),
        ([["A-1", "pass", "pass"], ["A-1"]], "incomplete (1 of 2 run)", False),
        ([["A-1", "pass"], ["A-2"]], "incomplete (1 of 2 run)", False),
        ([["A-1", "pass"], ["A-1", "unsupported"]], "incomplete (1 of 2 run)", False),
        ([["A-1"]], "incomplete (0 of 1 run)", False),
        ([["A-1", "needs"], ["A-2", "pass"]], "incomplete (1 MUST unchecked)", False),
        ([["A-1", "needs"]], "incomplete (1 MUST unchecked)", False),
        ([["A-1", "pass", "harness error"]], "harness error 0/1", False),
        ([["A-1", "fail", "pass"]], "fail 0/1", False),
        ([["A-1", "known failure"], ["A-2", "warning"]], "known failure 0/2", False),
        ([["A-1", "known failure"], ["A-1", "harness error"]], "harness error 0/2", False),
        ([["A-1", "harness error"], ["A-1", "fail"], ["A-1"]], "fail 0/2 (2 of 3 run)", False),
    ],
)
def test_verdicts(rows, text, conforms):
    cell = judge(*rows)
    assert (str(cell), cell.conforms, cell.spec_version) == (text, conforms, "1.1")
    assert cell.conforms_to == ("1.1" if conforms else None)


@pytest.mark.parametrize(
    ("only_with", "outcome", "text", "conforms"),
    [
        (("retry",), "needs", "pass 1/1", True),
        (("retry", "pool"), "needs", "incomplete (1 MUST unchecked)", False),
        (("retry",), "fail", "fail 1/2", False),
    ],
)
def test_a_must_can_apply_only_with_a_second_feature(only_with, outcome, text, conforms):
    cell = judge(["A-1", outcome], ["A-2", "pass"], only_with=only_with)
    assert (str(cell), cell.conforms) == (text, conforms)


def test_the_spec_says_which_musts_need_a_second_feature():
    requirements = load_spec().requirements
    assert requirements["LIFE-019"].only_with == ("redis-results", "rpc-results")
    assert requirements["EVENT-009"].only_with == ("expires", "revoke", "terminate")
    assert requirements["LIFE-026"].only_with == ()


def test_the_summary_says_why_a_case_that_applies_did_not_run():
    spec = Spec({each.id: each for each in parse_requirements(CHAPTER)}, ("core", "eta"))
    cases = [plan_case(spec, f"a.{id}", "redis", [id]) for id in ("A-1", "A-4")]
    results = [
        Result(case.id, "redis", case.role, case.feature, [], "unsupported", "it needs more")
        for case in cases
    ]
    manifest = Manifest("toy", "1", ("redis",), {"worker": ()}, ("toy",))
    assert why_skipped(manifest, cases, results) == ["not run, since it needs more: a.A-1 on redis"]


def test_what_is_not_claimed_is_unsupported():
    cell = judge(["A-1", "unsupported"], brokers=("rabbitmq",))
    assert (str(cell), cell.conforms, cell.applicable) == ("unsupported", False, 0)


@pytest.mark.parametrize(
    ("core", "conforms"), [(["pass"], True), (["known failure"], False), ([], False)]
)
def test_a_feature_conforms_only_if_the_core_does(core, conforms):
    cell = judge(["A-1", *core], ["A-4", "pass"], cell=("worker", "eta"))
    assert cell.conforms is conforms
    assert str(cell) == ("pass 1/1" if conforms else "pass 1/1 (core not met)")


def test_a_core_can_be_empty():
    assert judge(["A-5", "pass"], cell=("result-reader", "eta")).conforms


@pytest.mark.parametrize(
    ("change", "outcomes", "text", "version"),
    [
        ("new", ["pass"], "pass 2/2", "1.1"),
        ("new", ["fail"], "fail 1/2 (meets 1.0)", "1.0"),
        ("new", [], "incomplete (1 of 2 run, meets 1.0)", "1.0"),
        ("raised", ["fail"], "fail 1/2 (meets 1.0)", "1.0"),
        ("corrected", ["fail"], "fail 1/2", None),
    ],
)
def test_a_cell_can_meet_an_earlier_version(change, outcomes, text, version):
    rows = [["A-1", "pass"], ["A-4", "pass"], ["A-6", *outcomes]]
    later = LATER.format("core", change)
    core = judge(*rows, later=later)
    assert (str(core), core.conforms_to, core.conforms) == (text, version, version == "1.1")
    assert judge(*rows, later=later, cell=("worker", "eta")).conforms_to == version


def test_a_new_feature_meets_no_earlier_version():
    rows = [["A-1", "pass"], ["A-6", "fail"]]
    cell = judge(*rows, later=LATER.format("pool", "new"), cell=("worker", "pool"))
    assert cell.conforms_to is None
