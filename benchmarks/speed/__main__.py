"""Measure the reference beside Celery, dramatiq and taskiq, in alternating rounds."""

from pathlib import Path

import click

from benchmarks.common import broker_option
from benchmarks.speed import report
from benchmarks.speed.measures import Bench
from celery_conform import servers


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--tasks", type=click.IntRange(1000), default=10_000, help="The backlog to drain.")
@click.option("--quick", is_flag=True, help="Leave out the slow measures, which run once.")
@click.option("--chart", type=click.Path(path_type=Path), help="Where to save a chart.")
def main(
    brokers: tuple[servers.Broker, ...], rounds: int, tasks: int, quick: bool, chart: Path | None
) -> None:
    by_broker = {}
    for broker in brokers:
        with servers.start(broker, "local") as server, servers.start("redis", "local") as store:
            bench = Bench(server, store, tasks)
            for number in range(rounds):
                click.echo(f"{broker}: round {number + 1} of {rounds}", err=True)
                bench.one_round(number)
            if not quick:
                bench.once()
            title = f"{'Redis' if broker == 'redis' else 'RabbitMQ'} {server.version}"
        by_broker[title] = bench.samples
        click.echo(f"\n### {title}\n\n{report.table(bench.samples)}\n")
    if chart:
        report.chart(by_broker, chart)


if __name__ == "__main__":
    main()
