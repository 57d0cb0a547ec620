"""The text that people read: the verdict grid and the account of one failure."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.outcomes import Case, Result, cells
from celery_conform.requirements import BROKERS, Spec

LONGEST_LINE = 2000
PASSWORD_IN_URL = re.compile(r"(://[^:/@\s]*:)[^/@\s]+@")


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


def failure(case: Case, expected: str, evidence: Iterable[tuple[str, Iterable[str]]]) -> str:
    sections = [
        *((f"{each.id} says", textwrap.wrap(each.sentence, 96)) for each in case.requirements),
        ("Expected", expected.splitlines()),
        *evidence,
    ]
    lines = [f"{case.id} on {case.broker}"]
    for title, section in sections:
        if body := [f"    {printable(line)}" for line in section]:
            lines += ["", f"{title}:", *body]
    return "\n".join(lines)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def printable(line: str) -> str:
    """Keeps an implementation's bytes from acting as terminal codes, or filling the screen."""
    line = PASSWORD_IN_URL.sub(r"\1***@", line)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:LONGEST_LINE])
    hidden = len(line) - LONGEST_LINE
    return f"{shown} ... and {hidden} more characters" if hidden > 0 else shown
