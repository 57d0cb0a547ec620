"""What tasks that are due next week cost a worker, and how punctual ETAs are beside them."""

import random
import statistics
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import psutil

from benchmarks import backlog
from benchmarks.cli import broker_option, exit_on, print_table
from benchmarks.scratch import scratch_project
from celery_conform import servers
from tests.support.journal import Journal
from tests.support.project import CELERY
from tests.support.waiting import wait_until

MIB = 2**20
GROWTH_LIMIT = 20 * MIB
LATENESS_LIMIT = 1.0
ORDINARY_TASKS = 50
ETA_TASKS = 300
LONGEST_COUNTDOWN = 10.0
PARKING_TIMEOUT = 3600


@dataclass(frozen=True)
class Figures:
    """What was measured with one backlog on one broker, in bytes and seconds."""

    memory: int
    growth: int
    parking_seconds: float
    delays_before: list[float]
    delays_after: list[float]
    lateness: list[float]

    def cells(self) -> dict[str, str]:
        return {
            "Memory before, MiB": f"{self.memory / MIB:.1f}",
            "Peak growth, MiB": f"{self.growth / MIB:.1f}",
            "Time to send and park, s": f"{self.parking_seconds:.0f}",
            "Ordinary task before, ms": _spread(self.delays_before),
            "Ordinary task after, ms": _spread(self.delays_after),
            "ETA lateness, ms": _spread(self.lateness),
        }

    def failures(self) -> list[str]:
        broken = {
            "memory grew by 20 MiB or more": self.growth >= GROWTH_LIMIT,
            "a task ran early": min(self.lateness) < 0,
            "a task ran a second late or more": max(self.lateness) >= LATENESS_LIMIT,
        }
        return [failure for failure, happened in broken.items() if happened]


def measure(broker: servers.Broker, size: int) -> Figures:
    with servers.start(broker, "local") as server, scratch_project() as project:
        producer, journal = project.app(server.url, library=CELERY), project.journal
        worker = psutil.Process(project.worker(project.app(server.url), "-c", "2").pid)
        delays_before = _delays(producer, journal, "before")
        memory = peak = _memory(worker)

        def all_parked() -> bool:
            nonlocal peak
            peak = max(peak, _memory(worker))
            return bool(journal.runs("last")) and backlog.count_parked(server) == size

        began = time.monotonic()
        producer.send_task("record", ["next-week"], countdown=7 * 86400, queue="template")
        backlog.copy_message(server, "template", size)
        producer.send_task("record", ["last"])
        wait_until(all_parked, PARKING_TIMEOUT)
        parking_seconds = time.monotonic() - began

        delays_after = _delays(producer, journal, "after")
        lateness = _lateness(producer, journal)
        if not all_parked():
            raise click.ClickException("tasks that are due next week are no longer parked")
        return Figures(
            memory, peak - memory, parking_seconds, delays_before, delays_after, lateness
        )


def _memory(worker: psutil.Process) -> int:
    """Pool processes only ever see tasks that are due."""
    return worker.memory_info().rss


def _delays(producer: Any, journal: Journal, token: str) -> list[float]:
    delays = []
    for number in range(1, ORDINARY_TASKS + 1):
        sent = time.time()
        producer.send_task("record", [token])
        delays.append(journal.wait_for(token, number)["time"] - sent)
    return delays


def _lateness(producer: Any, journal: Journal) -> list[float]:
    chance = random.Random(1)
    etas = {}
    for _ in range(ETA_TASKS):
        eta = datetime.now(UTC) + timedelta(seconds=chance.uniform(0.1, LONGEST_COUNTDOWN))
        etas[producer.send_task("record", ["eta"], eta=eta).id] = eta.timestamp()
        time.sleep(0.01)
    journal.wait_for("eta", ETA_TASKS)
    return [run["time"] - etas[run["id"]] for run in journal.runs("eta")]


def _spread(seconds: list[float]) -> str:
    return " / ".join(f"{pick(seconds) * 1000:.1f}" for pick in (min, statistics.median, max))


@click.command(help=__doc__, context_settings={"show_default": True})
@broker_option
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, default=(50_000, 500_000))
def main(brokers: tuple[servers.Broker, ...], sizes: tuple[int, ...]) -> None:
    runs = {}
    for broker in brokers:
        for size in sizes:
            click.echo(f"Parking {size:,} tasks on {broker}", err=True)
            runs[f"{broker}, {size:,}"] = measure(broker, size)
    print_table([(name, figures.cells()) for name, figures in runs.items()])
    click.echo("Three figures are the minimum, the median and the maximum.")
    exit_on(f"{name}: {failure}" for name, run in runs.items() for failure in run.failures())


if __name__ == "__main__":
    main()
