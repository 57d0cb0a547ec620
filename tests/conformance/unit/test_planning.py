"""Which requirements a case checks on each broker."""

import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.harness.planning import CaseError, plan_case
from tests.support.sample_spec import SPEC


@pytest.mark.parametrize(
    ("ids", "needs"),
    [
        (["TASK-999"], []),
        (["TASK-001"], ["magic"]),
        (["TASK-001", "TASK-003"], []),
        (["TASK-001", "TASK-004"], []),
        ([], []),
    ],
)
def test_a_case_with_unknown_or_mixed_requirements_is_refused(ids, needs):
    with pytest.raises(CaseError):
        plan_case(SPEC, "a.b", "redis", ids, needs)


def test_a_case_keeps_the_requirements_of_its_broker():
    case = plan_case(SPEC, "a.b", "rabbitmq", ["TASK-001", "TASK-002"])
    assert [each.id for each in case.requirements] == ["TASK-001"]
    assert plan_case(SPEC, "a.b", "rabbitmq", ["TASK-002"]) is None


@pytest.mark.parametrize(
    ("claimed", "missing"),
    [
        (("redis-results",), None),
        (("rpc-results",), None),
        ((), "redis-results or rpc-results is not claimed"),
    ],
)
def test_a_case_that_only_sees_an_outcome_runs_with_either_backend(claimed, missing):
    case = plan_case(SPEC, "a.b", "redis", ["TASK-001"], ["results"])
    manifest = Manifest("toy", "1", ("redis",), {case.role: claimed}, ("toy",))
    assert case.why_unsupported(manifest) == (missing and f"{case.role} {missing}")
