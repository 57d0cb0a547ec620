"""Count the tasks that are lost, doubled, wrongly failed or never ended under seeded faults."""

import time
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from benchmarks.chaos import table
from benchmarks.chaos.apps import AppKind
from benchmarks.chaos.plan import Cell, FaultKind, WorkerKind
from benchmarks.chaos.runner import run_cells
from benchmarks.chaos.workload import USUAL_TASKS
from benchmarks.cli import broker_option, exit_on, print_table
from celery_conform.servers import Broker

LARGE_TASKS = {"redis": 1_000_000, "rabbitmq": 200_000}


def choice_option(kind: type[StrEnum], *names: str) -> Callable[[Any], Any]:
    values = [each.value for each in kind]
    return click.option(*names, type=click.Choice(values), multiple=True, default=values)


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@choice_option(AppKind, "--app", "apps")
@choice_option(WorkerKind, "--worker", "--impl", "workers")
@choice_option(FaultKind, "--fault", "faults")
@click.option("--together", is_flag=True, help="Put all the faults in one run, not one in each.")
@click.option(
    "--large",
    is_flag=True,
    help="The native app with --together: 1,000,000 tasks on Redis and 200,000 on RabbitMQ.",
)
@click.option(
    "--tasks", type=click.IntRange(100), help=f"In each cell. {USUAL_TASKS} without --large."
)
@click.option("--seed", default=1)
@click.option(
    "--watch",
    type=click.FloatRange(0),
    default=80,
    help="Seconds to wait after the last fault. An at-most-once task fails only after 60.",
)
@click.option(
    "--side-by-side", type=click.IntRange(1), default=5, help="Cells that are busy at a time."
)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to leave each cell's logs, journal and report.json.",
)
def main(
    brokers: tuple[Broker, ...],
    apps: tuple[str, ...],
    workers: tuple[str, ...],
    faults: tuple[str, ...],
    together: bool,
    large: bool,
    tasks: int | None,
    seed: int,
    watch: float,
    side_by_side: int,
    keep: Path | None,
) -> None:
    kinds = tuple(kind for kind in FaultKind if kind in faults)
    sizes = LARGE_TASKS if large else dict.fromkeys(brokers, USUAL_TASKS)
    cells = [
        Cell(broker, app, worker, row, tasks or sizes[broker], seed, watch)
        for broker in dict.fromkeys(brokers)
        for row in ([kinds] if together or large else [(kind,) for kind in kinds])
        for app, worker in table.COLUMNS
        if app in apps and worker in workers and (app is AppKind.NATIVE or not large)
    ]
    if not cells:
        raise click.UsageError("Only the reference runs the native app, and --large runs no other.")

    began, outcomes = time.monotonic(), {}
    # Starting RabbitMQ takes a core, so its cells are spread among those of Redis.
    order = sorted(cells, key=lambda cell: (-kinds.index(cell.faults[0]), cell.app, cell.worker))
    for cell, outcome in run_cells(order, side_by_side, keep):
        outcomes[cell] = outcome
        progress = f"{len(outcomes)} of {len(cells)}, {time.monotonic() - began:.0f} s"
        click.echo(f"[{progress}] {cell.name}: {table.figures(outcome)}", err=True)
    print_table(table.columns({cell: outcomes[cell] for cell in cells}))
    click.echo(table.LEGEND)
    exit_on(failure for cell in cells for failure in table.failures(cell, outcomes[cell]))


if __name__ == "__main__":
    main()
