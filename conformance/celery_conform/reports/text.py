"""The terminal report: the grid of verdicts, and the description of one failure."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.adapters.manifest import Manifest
from celery_conform.harness.case import TRAFFIC
from celery_conform.harness.planning import Case
from celery_conform.printable import printable
from celery_conform.reports.expectations import Expectation
from celery_conform.reports.json import Selection
from celery_conform.reports.values import bytes_as_text
from celery_conform.reports.verdicts import Cell, Outcome, Result
from celery_conform.spec.checklist import without_links
from celery_conform.spec.requirements import BROKERS, SPEC_VERSION


def grid(verdicts: Sequence[Cell], results: Sequence[Result]) -> str:
    """The rows and columns in which a case was selected: the claimed ones, if there are any."""
    claimed = {(c.role, c.feature, c.broker) for c in verdicts if c.verdict != Outcome.UNSUPPORTED}
    shown = [
        each for each in results if (each.role, each.feature, each.broker) in claimed
    ] or results
    brokers = [broker for broker in BROKERS if any(each.broker == broker for each in shown)]
    selected = {(each.role, each.feature) for each in shown}
    table = Table("role", "feature", *brokers, box=box.SIMPLE_HEAD, show_edge=False)
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in verdicts:
        if (cell.role, cell.feature) in selected:
            rows.setdefault((cell.role, cell.feature), {})[cell.broker] = str(cell)
    for heading, row in rows.items():
        table.add_row(*heading, *(row.get(broker, "-") for broker in brokers))
    console = Console(width=120, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def why_unchecked(verdicts: Sequence[Cell], results: Sequence[Result]) -> list[str]:
    """A line for each reason why a claimed MUST had only unsupported cases."""
    missing = {(id, cell.broker) for cell in verdicts for id in cell.unchecked}
    by_reason: dict[str | None, set[str]] = {}
    for result in results:
        ids = {id for id in result.requirements if (id, result.broker) in missing}
        if ids and result.outcome == Outcome.UNSUPPORTED:
            by_reason.setdefault(result.reason, set()).update(ids)
    return [
        printable(f"unchecked, since {reason}: {', '.join(sorted(ids))}")
        for reason, ids in by_reason.items()
    ]


def why_skipped(manifest: Manifest, cases: Sequence[Case], results: Sequence[Result]) -> list[str]:
    """A line for each case that applies and could not run, which leaves its cell incomplete."""
    applicable = {(case.id, case.broker) for case in cases if not case.why_unsupported(manifest)}
    return [
        printable(f"not run, since {each.reason}: {each.case} on {each.broker}")
        for each in results
        if each.outcome == Outcome.UNSUPPORTED and (each.case, each.broker) in applicable
    ]


def totals(selection: Selection, verdicts: Sequence[Cell]) -> list[str]:
    claimed = [cell for cell in verdicts if cell.verdict != Outcome.UNSUPPORTED]
    ran = f"{selection.ran} of {selection.applicable} applicable cases run."
    if selection.narrowed_by:
        ran += f" Narrowed by: {' '.join(selection.narrowed_by)}"
    if selection.timeout_scale != 1:
        ran += f"\nTimeouts were multiplied by {selection.timeout_scale:g}."
    conforming = sum(cell.conforms for cell in claimed)
    return [
        *map(printable, ran.split("\n")),
        f"{conforming} of {len(claimed)} claimed cells conform to spec {SPEC_VERSION}.",
    ]


def describe_failure(
    case: Case, expectation: Expectation | None, details: Iterable[tuple[str, list[str]]]
) -> str:
    """Without an expectation, nothing was shown to be broken, so it quotes no requirement."""
    sections: list[tuple[str, list[str]]] = []
    if expectation:
        for each in case.requirements:
            sections.append((f"{each.id} says", textwrap.wrap(without_links(each.sentence), 96)))
        sections.append(("Expected", expectation.expected.split("\n")))
        sections.append(("Seen", expectation.seen.split("\n") if expectation.seen else []))
    for title, section in details:
        sections.append((title, list(map(bytes_as_text, section)) if title == TRAFFIC else section))
    lines = [f"{case.id} on {case.broker}"]
    for title, section in sections:
        if body := [f"    {printable(line)}" for line in section]:
            lines += ["", f"{title}:", *body]
    return "\n".join(lines)
