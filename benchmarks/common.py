"""What the benchmarks share: a scratch project, the choice of brokers, and a table."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table

from celery_conform.servers import BROKERS
from tests.support.project import Project

broker_option = click.option(
    "--broker", "brokers", type=click.Choice(BROKERS), multiple=True, default=BROKERS
)


@contextmanager
def scratch_project(keep_in: Path | None = None) -> Iterator[Project]:
    """Its folder is deleted afterwards, unless it is made under `keep_in`."""
    with tempfile.TemporaryDirectory() as temporary:
        parent = keep_in.resolve() if keep_in else Path(temporary)
        parent.mkdir(parents=True, exist_ok=True)
        project = Project(Path(tempfile.mkdtemp(prefix="run-", dir=parent)))
        try:
            yield project
        finally:
            with redirect_stdout(None):  # Closing prints every log.
                project.close()


def print_table(columns: Sequence[tuple[str, dict[str, str]]]) -> None:
    """Each column is a heading and its cells, by the names of their rows."""
    table = Table("", *(heading for heading, _ in columns), box=box.MARKDOWN)
    for name in columns[0][1]:
        table.add_row(name, *(cells[name] for _, cells in columns))
    Console(width=160, markup=False).print(table)


def exit_on(failures: Iterable[str]) -> None:
    if text := "\n".join(failures):
        raise click.ClickException(text)
