"""Decides whether the suite catches a mutant."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .session import CaseResult

Verdict = Literal["caught", "survived", "too broad", "not judged", "stale"]
# Runs the case with this id, with the timeouts at this scale.
RunCase = Callable[[str, float], CaseResult]

# Many mutants are caught by a timeout, so the first try has short ones.
TIMEOUT_SCALES = (0.25, 1, 4)
# The unchanged reference gets only this share of the mutant's time, so that a step that needs
# nearly all of its timeout is never taken for a catch.
CONTROL_SHARE = 0.5
# A mutant that fails in one of these ways is badly written.
_BROKEN = re.compile(r"adapter will not start|\b(NameError|ImportError|UnboundLocalError)\b")


@dataclass(frozen=True)
class Judgement:
    """The verdict on a mutant, the case that decided it, and what the suite said."""

    verdict: Verdict
    case: str = ""
    account: str = ""


def judge(own: list[str], unrelated: str, mutated: RunCase, unchanged: RunCase) -> Judgement:
    """Tries longer timeouts for as long as slowness could explain the result."""
    for scale in TIMEOUT_SCALES:
        judgement = _judge_at(scale, own, unrelated, mutated, unchanged)
        if judgement.verdict in ("caught", "survived"):
            break
        if judgement.verdict == "too broad" and scale >= 1:
            break
    return judgement


def _judge_at(
    scale: float, own: list[str], unrelated: str, mutated: RunCase, unchanged: RunCase
) -> Judgement:
    if (result := mutated(unrelated, scale)).kind != "passed":
        return Judgement("too broad", unrelated, result.text)
    for case in own:
        result = mutated(case, scale)
        if result.kind == "passed":
            continue
        if result.kind == "error" or _BROKEN.search(result.text):
            return Judgement("not judged", case, result.text)
        if (control := unchanged(case, scale * CONTROL_SHARE)).kind != "passed":
            return Judgement("not judged", case, f"The unchanged reference fails:\n{control.text}")
        return Judgement("caught", case, result.text)
    return Judgement("survived", account=f"These passed: {', '.join(own)}")
