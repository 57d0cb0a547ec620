"""Prints untrusted values safely: as tables for people, or as JSON for scripts."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from celery_wire.protocol import encoding
from celery_wire.protocol.text import printable

if TYPE_CHECKING:
    from rich.table import Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def print_json(value: Any) -> None:
    # The output is ASCII, with every control character escaped.
    click.echo(encoding.dumps(value).decode().replace("\x7f", "\\u007f"))


def as_text(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return printable(text)


def make_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], one_line: bool = False
) -> "Table":
    # rich is slow to import, and a worker has no need of it.
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(
            Column(Text(printable(name)), overflow="ellipsis" if one_line else "fold")
            for name in columns
        ),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        # A Text is never read as markup.
        table.add_row(*(Text(as_text(cell), no_wrap=one_line) for cell in row))
    return table


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = 100_000  # In a pipe, a row stays on one line.
    with console.capture() as capture:
        console.print(make_table(columns, rows))
    for line in capture.get().splitlines():
        click.echo(line.rstrip())


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_time(timestamp: float | None) -> str | None:
    if timestamp is None:
        return None
    return datetime.fromtimestamp(min(max(timestamp, 0), 2**37), UTC).isoformat("T", "seconds")
