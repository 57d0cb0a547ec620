"""Count the tasks that are lost, early or duplicated under seeded faults."""

from collections import Counter
from pathlib import Path

import click

from benchmarks.chaos import trial
from benchmarks.chaos.record import Cause
from benchmarks.cli import broker_option, exit_on, print_table
from celery_conform.servers import Broker
from tests.support.project import CELERY, OURS

LIBRARIES = {"reference": OURS, "celery": CELERY}


def cells(outcome: trial.Outcome) -> dict[str, str]:
    record = outcome.record
    causes = Counter(cause for _, cause in record.duplicates())
    counts = {
        "Tasks": outcome.tasks,
        "Lost": len(outcome.lost),
        "Stranded": len(outcome.stranded),
        "Early runs": sum(run.early for run in record.runs),
        "Duplicate runs": causes.total(),
        **{f"- {cause.value}": causes[cause] for cause in Cause},
        "Runs": len(record.runs),
        "Runs in flight at a fault": record.in_flight(record.runs),
        "Workers that exited": outcome.exits,
        "Seconds": round(outcome.seconds),
    }
    return {name: f"{count:,}" for name, count in counts.items()}


def failures(outcome: trial.Outcome) -> list[str]:
    duplicates = outcome.record.duplicates()
    affected = {
        "lost": outcome.lost,
        "stranded": outcome.stranded,
        "early": {run.task for run in outcome.record.runs if run.early},
        "duplicated by no fault": {task for task, why in duplicates if why is Cause.UNEXPLAINED},
    }
    found = [
        f"{len(tasks)} {what}, such as {', '.join(sorted(tasks)[:5])}"
        for what, tasks in affected.items()
        if tasks
    ]
    return found + ([f"{outcome.exits} workers exited"] if outcome.exits else [])


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@click.option("--impl", "impls", type=click.Choice(LIBRARIES), multiple=True, default=[*LIBRARIES])
@click.option("--tasks", type=click.IntRange(100), default=20_000)
@click.option("--seed", default=1)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to leave each run's logs and record.json.",
)
def main(
    brokers: tuple[Broker, ...], impls: tuple[str, ...], tasks: int, seed: int, keep: Path | None
) -> None:
    columns, failed = [], []
    for broker in brokers:
        for impl in impls:
            click.echo(f"Running {impl} on {broker} with seed {seed}", err=True)
            outcome = trial.run(broker, LIBRARIES[impl], tasks, seed, keep)
            columns.append((f"{impl}, {broker}", cells(outcome)))
            if impl == "reference":
                failed += [f"The reference on {broker}: {text}" for text in failures(outcome)]
    print_table(columns)
    exit_on(failed)


if __name__ == "__main__":
    main()
