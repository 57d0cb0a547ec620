"""What the benchmarks' commands share: the choice of brokers, a table and the exit status."""

from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.servers import BROKERS

broker_option = click.option(
    "--broker", "brokers", type=click.Choice(BROKERS), multiple=True, default=BROKERS
)


def print_table(columns: Sequence[tuple[str, dict[str, str]]]) -> None:
    """Each column is a heading and its cells, by the names of their rows."""
    table = Table("", *(heading for heading, _ in columns), box=box.MARKDOWN)
    for name in columns[0][1]:
        table.add_row(name, *(cells[name] for _, cells in columns))
    Console(width=160, markup=False).print(table)


def exit_on(failures: Iterable[str]) -> None:
    if text := "\n".join(failures):
        raise click.ClickException(text)
