"""Groups a report's failed cases by their cause, which is the reason that the manifest gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from celery_conform.reports.verdicts import Outcome

UNEXPLAINED = "Failures that the manifest does not explain."
NO_LONGER_FAILING = "Cases that pass, although the manifest lists them as known failures."
NOT_JUDGED = "Cases that the suite could not judge."


@dataclass(frozen=True)
class Fault:
    """One cause, and the cases that it fails, as `all_cases` gives them."""

    cause: str
    cases: list[dict[str, Any]]

    def distinct(self, field: str) -> list[str]:
        return list(dict.fromkeys(case[field] for case in self.cases))

    @property
    def requirements(self) -> list[str]:
        return sorted({id for case in self.cases for id in case["requirements"]})


def all_cases(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"id": id, "broker": broker, **case}
        for id, by_broker in report["cases"].items()
        for broker, case in by_broker.items()
    ]


def faults(cases: Iterable[dict[str, Any]]) -> list[Fault]:
    """Those that fail the run come first, and then those with the most cases."""
    by_cause: dict[str, list[dict[str, Any]]] = {}
    for case in cases:
        if cause := _cause(case["outcome"], case["reason"]):
            by_cause.setdefault(cause, []).append(case)
    return sorted(
        (Fault(cause, own) for cause, own in by_cause.items()),
        key=lambda each: (each.cases[0]["outcome"] == Outcome.KNOWN_FAILURE, -len(each.cases)),
    )


def _cause(outcome: str, reason: str | None) -> str | None:
    match outcome:
        case Outcome.KNOWN_FAILURE:
            return reason
        case Outcome.FAIL:
            return NO_LONGER_FAILING if reason else UNEXPLAINED
        case Outcome.HARNESS_ERROR:
            return NOT_JUDGED
    return None
