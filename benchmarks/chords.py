"""Time chords of several sizes, from building one until its body's result is read."""

import statistics
import time

import click

from benchmarks.cli import broker_option, print_table
from benchmarks.scratch import scratch_project
from celery_conform import servers
from celery_wire import chord

RUNS = 3


def measure(broker: servers.Broker, sizes: tuple[int, ...]) -> dict[str, str]:
    cells = {}
    with (
        servers.start(broker, "local") as server,
        servers.start("redis", "local") as store,
        scratch_project() as project,
    ):
        app = project.app(server.url, store.url)
        project.worker(app, "-c", "2")
        echo = app.tasks["echo"]
        for size in sizes:
            times = []
            for _ in range(RUNS):
                started = time.perf_counter()
                values = chord(map(echo.s, range(size)), echo.s()).delay().get(timeout=600)
                times.append(time.perf_counter() - started)
                if values != list(range(size)):
                    raise click.ClickException(f"a chord of {size:,} on {broker} went wrong")
            median = statistics.median(times)
            cells[f"{size:,} members"] = f"{median:.2f} s, {median / size * 1000:.2f} ms a member"
    return cells


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, default=(1000, 10_000))
def main(brokers: tuple[servers.Broker, ...], sizes: tuple[int, ...]) -> None:
    print_table([(broker, measure(broker, sizes)) for broker in brokers])
    click.echo(f"Each figure is the median of {RUNS} runs.")


if __name__ == "__main__":
    main()
