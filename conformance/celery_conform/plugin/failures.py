"""Writes the account of a case that has raised an exception, with no Python in it by default."""

import ast
import linecache
import traceback
from typing import Any

import pytest

from celery_conform.harness.case import CaseHarness
from celery_conform.harness.planning import Case
from celery_conform.reports.expectations import Comparison, Expectation, from_assert, from_message
from celery_conform.reports.text import describe_failure


def account_of(
    case: Case,
    error: BaseException,
    failed: Comparison | None,
    harness: CaseHarness | None,
    config: pytest.Config,
) -> str:
    """`failed` is the comparison that pytest last reported as false."""
    details = list(harness.diagnostics()) if harness else []
    if config.getoption("fulltrace") or config.getoption("tbstyle") in ("long", "native"):
        details.append(("In the suite", "".join(traceback.format_exception(error)).splitlines()))
    if isinstance(error, AssertionError):
        return describe_failure(case, _expectation(case, error, failed), details)
    cause = [
        *f"{type(error).__name__}: {error}".splitlines(),
        "The cause is a value of an unexpected type in the traffic, or a bug in the case.",
        "--tb=long shows where in the suite it happened.",
    ]
    return describe_failure(case, None, [("The suite could not judge this case", cause), *details])


def _expectation(case: Case, error: AssertionError, failed: Comparison | None) -> Expectation:
    statement, variables = _failed_assert(error)
    if statement is None:
        return from_message(str(error))
    # pytest appends its own explanation, on a line that starts with "assert".
    message, rewritten, _ = f"\n{error}".partition("\nassert ")
    found = from_assert(statement, message.strip(), failed if rewritten else None, variables)
    name = case.id.partition(".")[2].partition("[")[0].replace("_", " ")
    return found or Expectation(f"what the case's name says: {name}")


def _failed_assert(error: AssertionError) -> tuple[ast.Assert | None, dict[str, Any]]:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
        if isinstance(node, ast.Assert) and node.lineno <= line <= (node.end_lineno or 0):
            return node, frame.f_locals
    return None, {}
