"""Decides whether the suite catches a mutant."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .session import CaseResult

Verdict = Literal["caught", "survived", "too broad", "not judged", "stale"]
# Runs the case with this id, with the timeouts at this scale.
RunCase = Callable[[str, float], CaseResult]

# A mutant that fails in one of these ways is badly written.
_BROKEN = re.compile(r"adapter will not start|\b(NameError|ImportError|UnboundLocalError)\b")


@dataclass(frozen=True)
class Judgement:
    """The verdict on a mutant, the case that decided it, and what the suite said."""

    verdict: Verdict
    case: str = ""
    account: str = ""


def judge(
    own: list[str], unrelated: str, mutated: RunCase, unchanged: RunCase, scale: float
) -> Judgement:
    """Tries once more, with longer timeouts, if slowness could explain the result."""
    judgement = _judge_at(scale, own, unrelated, mutated, unchanged)
    if judgement.verdict in ("caught", "survived"):
        return judgement
    return _judge_at(max(4 * scale, 1), own, unrelated, mutated, unchanged)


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
        # A shortened timeout must leave time to spare, or slowness could be taken for a catch.
        control = unchanged(case, scale / 2 if scale < 1 else scale)
        if control.kind != "passed":
            return Judgement("not judged", case, f"The unchanged reference fails:\n{control.text}")
        return Judgement("caught", case, result.text)
    return Judgement("survived", account=f"These passed: {', '.join(own)}")
