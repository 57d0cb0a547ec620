"""Measure the reference beside Celery, dramatiq and taskiq, in alternating rounds."""

import time
from pathlib import Path

import click

from benchmarks.cli import broker_option
from benchmarks.speed import chart, table
from benchmarks.speed.libraries import LIBRARIES
from benchmarks.speed.measures import EACH_ROUND, MEASURES, ONCE
from benchmarks.speed.round import Round, Samples
from celery_conform import servers


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--tasks", type=click.IntRange(1000), default=10_000, help="The backlog to drain.")
@click.option(
    "--only",
    type=click.Choice(MEASURES),
    multiple=True,
    help="Run this measure, in every round, and no others. Repeatable.",
)
@click.option(
    "--without",
    "left_out",
    type=click.Choice([library for library in LIBRARIES if library != "reference"]),
    multiple=True,
    help="Leave out this library. Repeatable.",
)
@click.option("--quick", is_flag=True, help="Leave out the slow measures, which run once.")
@click.option(
    "--chart", "chart_path", type=click.Path(path_type=Path), help="Where to save a chart."
)
def main(
    brokers: tuple[servers.Broker, ...],
    rounds: int,
    tasks: int,
    only: tuple[str, ...],
    left_out: tuple[str, ...],
    quick: bool,
    chart_path: Path | None,
) -> None:
    if chart_path and only and "draining" not in only:
        raise click.UsageError("--chart needs the measure 'draining'")
    libraries = [library for library in LIBRARIES if library not in left_out]
    schedule = [(number, name) for number in range(rounds) for name in only or EACH_ROUND]
    if not (only or quick):
        schedule += [(0, name) for name in ONCE]
    by_broker = {}
    for broker in brokers:
        samples: Samples = {}
        with servers.start(broker, "local") as server, servers.start("redis", "local") as backend:
            for number, name in schedule:
                click.echo(f"{broker}, round {number + 1}: {name}", err=True, nl=False)
                began = time.monotonic()
                MEASURES[name](Round(number, server, backend, tasks, left_out, samples))
                click.echo(f" ({time.monotonic() - began:.0f} s)", err=True)
            title = f"{'Redis' if broker == 'redis' else 'RabbitMQ'} {server.version}"
        by_broker[title] = samples
        click.echo(f"\n### {title}\n\n{table.render(samples, libraries)}\n")
    if chart_path:
        chart.save(by_broker, libraries, chart_path)


if __name__ == "__main__":
    main()
