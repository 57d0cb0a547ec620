"""Runs chosen cases on a copy of the reference, and reads their results from a JUnit file."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from .catalog import ROOT, Mutant, StaleMutant, copy_reference

CAUGHT = "caught"


@dataclass(frozen=True)
class CaseResult:
    """How a case ended. `kind` is passed, or JUnit's failure, error or skipped."""

    kind: str
    text: str

    def breaks(self, requirement: str) -> bool:
        # The suite quotes the requirement for a failed assertion, and never for a harness error.
        return self.kind == "failure" and f"\n{requirement} says:\n" in self.text


def run_cases(
    mutant: Mutant | None, cases: Sequence[str], broker: str, options: Sequence[str]
) -> list[CaseResult]:
    """The result of each case. Without a mutant, the copy is left as it is."""
    with TemporaryDirectory(prefix="mutant-") as name:
        folder = Path(name)
        copy_reference(folder, mutant)
        junit = folder / "junit.xml"
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        command += ["--impl=reference", f"--broker={broker}", f"--junitxml={junit}"]
        command += [f"--basetemp={folder / 'pytest'}", *options]
        command += [_node_id(case, broker) for case in cases]
        # The adapter inherits this, and so imports the copy.
        environment = os.environ | {"PYTHONPATH": name}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        results = _read_junit(junit) if junit.exists() else {}
    not_run = CaseResult("error", done.stdout + done.stderr)
    return [results.get(_junit_name(case, broker), not_run) for case in cases]


def try_mutant(mutant: Mutant, options: Sequence[str]) -> tuple[str, str]:
    """The verdict, and what the suite said."""
    try:
        own, unrelated = run_cases(
            mutant, [mutant.case, mutant.unrelated_case], mutant.broker, options
        )
    except StaleMutant as error:
        return "stale", str(error)
    if own.kind == "passed":
        return "survived", f"{mutant.case} passed"
    if not own.breaks(mutant.requirement):
        return "not judged", own.text
    if unrelated.kind != "passed":
        return "too broad", unrelated.text
    return CAUGHT, own.text


def _junit_name(case: str, broker: str) -> tuple[str, str]:
    module, _, rest = case.partition(".")
    function, _, variant = rest.removesuffix("]").partition("[")
    parameters = f"{broker}-{variant}" if variant else broker
    return f"test_{module}", f"test_{function}[{parameters}]"


def _node_id(case: str, broker: str) -> str:
    module, function = _junit_name(case, broker)
    return f"conformance/celery_conform/cases/{module}.py::{function}"


def _read_junit(path: Path) -> dict[tuple[str, str], CaseResult]:
    results = {}
    for case in ElementTree.parse(path).iter("testcase"):
        name = case.get("classname", "").rpartition(".")[2], case.get("name", "")
        faults = [each for each in case if each.tag in ("failure", "error", "skipped")]
        # An error in teardown comes last, and outweighs what came before it.
        results[name] = (
            CaseResult(faults[-1].tag, faults[-1].text or "")
            if faults
            else CaseResult("passed", "")
        )
    return results
