"""Builds and reads the JSON report of a run, as schemas/suite/report.json defines it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from celery_conform.adapters.manifest import Manifest
from celery_conform.printable import hide_secrets
from celery_conform.reports.verdicts import Cell, Result
from celery_conform.spec.requirements import SPEC_VERSION, VERSIONS, Spec


@dataclass(frozen=True)
class Selection:
    """How much of the suite a run covered. The schema describes each field."""

    narrowed_by: list[str]
    applicable: int
    selected: int
    ran: int
    complete: bool
    timeout_scale: float


def build_report(
    spec: Spec,
    manifest: Manifest,
    servers: Mapping[str, Mapping[str, str]],
    selection: Selection,
    verdicts: Sequence[Cell],
    results: Sequence[Result],
    exit_status: int,
) -> dict[str, Any]:
    named = {id for result in results for id in result.requirements}
    named |= {id for cell in verdicts if cell.ran == cell.applicable for id in cell.unchecked}
    return {
        "format": 1,
        "suite_version": version("celery-wire"),
        "spec_version": SPEC_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "exit_status": exit_status,
        "implementation": {
            "name": hide_secrets(manifest.name),
            "version": hide_secrets(manifest.version),
        },
        "brokers": dict(sorted(servers.items())),
        "selection": asdict(selection),
        "verdicts": [asdict(cell) for cell in verdicts],
        "cases": _by_case(results),
        "requirements": {
            id: {"level": each.level, "text": each.sentence, "version": each.version}
            for id, each in sorted(spec.requirements.items())
            if id in named
        },
    }


def _by_case(results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    cases: dict[str, dict[str, Any]] = {}
    for result in results:
        fields = asdict(result)
        cases.setdefault(fields.pop("case"), {})[fields.pop("broker")] = fields
    return cases


def read_report(data: bytes) -> dict[str, Any]:
    """A report of any release, with every field of today's. Raises ValueError if it is none.

    A report of spec 1.0 does not say how much was run, so `selection` and `applicable` are None.
    """
    if not data.strip():
        raise ValueError("it is empty, so the run ended before it could write one")
    first = VERSIONS[0]
    try:
        report: dict[str, Any] = {"spec_version": first, "selection": None} | json.loads(data)
        if report.get("kind") == "against":
            raise ValueError("it is from a run with --against, which gives no verdicts")
        if report["format"] != 1:
            raise ValueError(f"its format is {report['format']!r}, and this release reads 1")
        added: dict[str, Any] = {"spec_version": first, "applicable": None, "unchecked": []}
        report["verdicts"] = [
            {**added, "conforms_to": first if cell["conforms"] else None, **cell}
            for cell in report["verdicts"]
        ]
        for requirement in report["requirements"].values():
            requirement.setdefault("version", first)
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError, UnicodeDecodeError):
        raise ValueError("it is not a report that --report-json wrote") from None
    return report
