"""What the matrix stores about one implementation: a summary of its last whole run."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.reports.faults import all_cases, faults
from celery_conform.reports.verdicts import CONFORMING, INCOMPLETE, Cell, Outcome

# A role works at all if it passes one of these. Celery's worker runs either protocol, but Celery
# sends protocol 2 unless it is told otherwise.
PLAIN_TASK_CASES = {
    "producer": (
        "producer.names_the_task_in_a_message_on_the_default_queue",
        "producer.sends_protocol_1_without_the_task_header",
    ),
    "worker": ("worker.runs_a_message_once",),
}


class Verdict(StrEnum):
    """A claimed cell of the grid."""

    CONFORMS = "conforms"
    WITHOUT_CORE = "passes without its core"
    UNCHECKED = "unchecked"
    FAILS = "fails"


class Fault(msgspec.Struct):
    """One cause of failed cases. `features` has the features that it breaks in each role."""

    cause: str
    features: dict[str, list[str]]
    brokers: list[str]
    requirements: list[str]


class Results(msgspec.Struct):
    """A file in results/."""

    name: str
    version: str
    spec_version: str
    broker_versions: dict[str, str]
    # By role, the brokers on which it passes a case of PLAIN_TASK_CASES.
    plain_tasks: dict[str, list[str]]
    # The worst comes first.
    faults: list[Fault]
    # By role, feature and broker.
    verdicts: dict[str, dict[str, dict[str, Verdict]]]

    def verdicts_for(self, role: str, feature: str) -> dict[str, Verdict]:
        return self.verdicts.get(role, {}).get(feature, {})


def summarise(report: dict[str, Any], manifest: Manifest) -> Results:
    """Raises ValueError unless the run was whole."""
    cases = [_explained(case, manifest) for case in all_cases(report)]
    if not (
        report["selection"]
        and report["selection"]["complete"]
        and report["exit_status"] in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        and all(case["outcome"] != Outcome.HARNESS_ERROR for case in cases)
    ):
        raise ValueError("the run did not judge every case")
    verdicts: dict[str, dict[str, dict[str, Verdict]]] = {}
    for cell in (Cell(**fields) for fields in report["verdicts"]):
        if cell.verdict != Outcome.UNSUPPORTED:
            by_broker = verdicts.setdefault(cell.role, {}).setdefault(cell.feature, {})
            by_broker[cell.broker] = _verdict(cell)
    passed = [case for case in cases if case["outcome"] == Outcome.PASS]
    return Results(
        **report["implementation"],
        spec_version=report["spec_version"],
        broker_versions={name: each["version"] for name, each in report["brokers"].items()},
        plain_tasks={
            role: sorted({case["broker"] for case in passed if case["id"] in ids})
            for role, ids in PLAIN_TASK_CASES.items()
        },
        faults=_faults(cases, [known.reason for known in manifest.known_failures]),
        verdicts=verdicts,
    )


def _explained(case: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Gives a failure the manifest's present reason, so that explaining one needs no new run."""
    is_unexplained = case["outcome"] == Outcome.FAIL and not case["reason"]
    if not (is_unexplained or case["outcome"] == Outcome.KNOWN_FAILURE):
        return case
    reason = manifest.why_known_to_fail(case["id"], case["broker"])
    return case | {"outcome": Outcome.KNOWN_FAILURE if reason else Outcome.FAIL, "reason": reason}


def _verdict(cell: Cell) -> Verdict:
    if cell.conforms:
        return Verdict.CONFORMS
    if cell.verdict in CONFORMING:
        return Verdict.WITHOUT_CORE
    return Verdict.UNCHECKED if cell.verdict == INCOMPLETE else Verdict.FAILS


def _faults(cases: list[dict[str, Any]], worst_first: Sequence[str]) -> list[Fault]:
    found = [
        Fault(
            fault.cause,
            {
                role: sorted({case["feature"] for case in fault.cases if case["role"] == role})
                for role in fault.distinct("role")
            },
            sorted(fault.distinct("broker")),
            fault.requirements,
        )
        for fault in faults(cases)
    ]
    # A cause that is not in the manifest needs attention, so it comes before all others.
    return sorted(
        found, key=lambda each: worst_first.index(each.cause) if each.cause in worst_first else -1
    )


def read(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results)


def write(path: Path, results: Results) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
