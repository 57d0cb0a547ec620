"""When a mutant counts as caught."""

import pytest

from conformance.mutants.judge import judge
from conformance.mutants.session import CaseResult

PASSED, FAILED, ERROR = CaseResult("passed"), CaseResult("failed", "no"), CaseResult("error", "no")
NO_START = CaseResult("failed", "The adapter will not start: it exited")
MISSPELT = CaseResult("failed", "NameError: name 'tsk' is not defined")


def gives(**results):
    return lambda case, scale: results.get(case, PASSED)


def needs_scale(least):
    return lambda case, scale: FAILED if case == "first" and scale < least else PASSED


@pytest.mark.parametrize(
    ("mutated", "unchanged", "verdict", "case"),
    [
        (gives(first=FAILED, second=ERROR), gives(), "caught", "first"),
        (gives(second=FAILED), gives(), "caught", "second"),
        (gives(), gives(), "survived", ""),
        (gives(first=FAILED, other=FAILED), gives(), "too broad", "other"),
        (gives(first=FAILED), gives(first=FAILED), "not judged", "first"),
        (gives(first=ERROR), gives(), "not judged", "first"),
        (gives(first=NO_START), gives(), "not judged", "first"),
        (gives(first=MISSPELT), gives(), "not judged", "first"),
        # A slow case catches a real fault, and does not catch a mutant that is only as slow.
        (gives(first=FAILED), needs_scale(1), "caught", "first"),
        (needs_scale(1), needs_scale(1), "survived", ""),
        (needs_scale(0.26), needs_scale(0.24), "survived", ""),
    ],
)
def test_verdict(mutated, unchanged, verdict, case):
    judgement = judge(["first", "second"], "other", mutated, unchanged, 0.25)
    assert (judgement.verdict, judgement.case) == (verdict, case)
