"""Builds the JSON report of a run, as schemas/suite/report.json defines it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from celery_conform.adapters.manifest import Manifest
from celery_conform.reports.verdicts import Result, cells
from celery_conform.spec.requirements import Spec


def build_report(
    spec: Spec,
    manifest: Manifest,
    servers: Mapping[str, Mapping[str, str]],
    results: Sequence[Result],
    exit_status: int,
) -> dict[str, Any]:
    named = {id for result in results for id in result.requirements}
    return {
        "format": 1,
        "suite_version": version("celery-wire"),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "exit_status": exit_status,
        "implementation": {"name": manifest.name, "version": manifest.version},
        "brokers": dict(sorted(servers.items())),
        "verdicts": [asdict(cell) for cell in cells(spec, results)],
        "cases": _by_case(results),
        "requirements": {
            id: {"level": each.level, "text": each.sentence}
            for id, each in sorted(spec.requirements.items())
            if id in named
        },
    }


def _by_case(results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    cases: dict[str, dict[str, Any]] = {}
    for result in sorted(results, key=lambda each: (each.case, each.broker)):
        fields = asdict(result)
        cases.setdefault(fields.pop("case"), {})[fields.pop("broker")] = fields
    return cases
