"""The terminal report: the grid of verdicts, and the description of one failure."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.harness.planning import Case
from celery_conform.printable import printable
from celery_conform.reports.verdicts import Result, cells
from celery_conform.spec.requirements import BROKERS, Spec


def grid(spec: Spec, results: Sequence[Result]) -> str:
    brokers = [broker for broker in BROKERS if any(each.broker == broker for each in results)]
    table = Table("role", "feature", *brokers, box=box.SIMPLE_HEAD, show_edge=False)
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell in cells(spec, results):
        rows.setdefault((cell.role, cell.feature), {})[cell.broker] = str(cell)
    for heading, row in rows.items():
        table.add_row(*heading, *(row.get(broker, "-") for broker in brokers))
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def describe_failure(
    case: Case, expected: str, diagnostics: Iterable[tuple[str, Iterable[str]]]
) -> str:
    sections = [
        *((f"{each.id} says", textwrap.wrap(each.sentence, 96)) for each in case.requirements),
        ("Expected", expected.splitlines()),
        *diagnostics,
    ]
    lines = [f"{case.id} on {case.broker}"]
    for title, section in sections:
        if body := [f"    {printable(line)}" for line in section]:
            lines += ["", f"{title}:", *body]
    return "\n".join(lines)
