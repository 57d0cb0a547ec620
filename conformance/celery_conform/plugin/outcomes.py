"""Gives each case that has run its outcome, and attaches it to pytest's test report."""

from collections.abc import Generator
from dataclasses import asdict
from typing import Any

import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.process import AdapterWillNotStart
from celery_conform.harness.case import CannotBeChecked, CaseHarness
from celery_conform.plugin.collection import CASE
from celery_conform.plugin.failures import account_of
from celery_conform.printable import hide_secrets, printable, printable_lines
from celery_conform.reports.expectations import Comparison
from celery_conform.reports.verdicts import Outcome, Result, decide
from celery_conform.servers import ServerError

HARNESS = pytest.StashKey[CaseHarness]()

# pytest's category, progress letter and word for the outcomes that it has no name for.
STATUS = {
    Outcome.FAIL: ("failed", "F", "FAILED"),  # In a fixture too, where pytest says "error".
    Outcome.WARNING: ("warned", "w", "WARNING"),
    Outcome.KNOWN_FAILURE: ("known to fail", "k", "KNOWN FAILURE"),
    Outcome.UNSUPPORTED: ("unsupported", "u", "UNSUPPORTED"),
    Outcome.HARNESS_ERROR: ("error", "E", "HARNESS ERROR"),
}


class OutcomePlugin:
    """Decides each case's outcome in the process that ran it, and how pytest shows it."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._false_comparison: Comparison | None = None

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        self._false_comparison = Comparison(op, left, right)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        yield
        if HARNESS in item.stash:
            item.stash[HARNESS].check_again()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        made = yield
        if CASE in item.stash:
            # The logs are those of our own libraries, such as pika.
            made.sections = [
                (title, printable_lines(text))
                for title, text in made.sections
                if not title.startswith("Captured log")
            ]
        if CASE in item.stash and (call.when == "call" or call.excinfo):
            self._record(item, call.excinfo, made)
        return made

    def _record(
        self, item: pytest.Item, raised: pytest.ExceptionInfo[Any] | None, made: pytest.TestReport
    ) -> None:
        case, harness = item.stash[CASE], item.stash.get(HARNESS, None)
        error = raised.value if raised else None
        ids = [each.id for each in case.requirements]
        if reason := case.why_unsupported(self.manifest):
            outcome = Outcome.UNSUPPORTED
        elif isinstance(error, CannotBeChecked | pytest.skip.Exception):
            # The case applies and has not run, so its cell is incomplete.
            outcome, reason = Outcome.UNSUPPORTED, printable(str(error))
            made.outcome, made.longrepr = "skipped", (str(item.path), 0, reason)
        else:
            reason = self.manifest.why_known_to_fail(case.id, case.broker)
            outcome = decide(error, is_must=case.is_must, known_to_fail=reason is not None)

        if isinstance(error, AdapterWillNotStart | ServerError):
            made.longrepr = printable_lines(str(error))
            vars(made).update(stops_run=True)
            item.session.shouldfail = "nothing can be checked without the adapter and the broker"
        elif error and outcome is not Outcome.UNSUPPORTED:
            made.longrepr = account_of(case, error, self._false_comparison, harness, item.config)
            if outcome in (Outcome.FAIL, Outcome.HARNESS_ERROR):
                made.outcome = "failed"  # Even if the case is marked xfail.
                vars(made).pop("wasxfail", None)
        elif outcome is Outcome.FAIL:
            made.outcome = "failed"
            made.longrepr = f"{case.id} passes on {case.broker}: take it out of known_failures"
        if outcome in (Outcome.WARNING, Outcome.KNOWN_FAILURE):
            made.outcome = "skipped"
            made.wasxfail = printable(f"{outcome}: {reason or 'a SHOULD is not followed'}")
        if harness and error:
            harness.case_failed = True

        reason = reason and hide_secrets(reason)
        # pytest heads a failure with this name.
        made.location = (*made.location[:2], f"{case.id} on {case.broker}")
        account = None if outcome in (Outcome.PASS, Outcome.UNSUPPORTED) else made.longreprtext
        result = Result(
            case.id, case.broker, case.role, case.feature, ids, outcome.value, reason, account
        )
        item.user_properties += [  # For pytest's JUnit file.
            ("case", case.id),
            ("broker", case.broker),
            ("requirements", " ".join(ids)),
            ("outcome", outcome.value),
        ]
        # pytest-xdist carries a report's extra attributes to the main process.
        vars(made).update(
            conformance=asdict(result), servers=harness.run.versions if harness else {}
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        result = getattr(report, "conformance", None)
        return STATUS.get(result["outcome"]) if result else None
