"""`celery-wire worker`."""

import click

from celery_wire.cli.logs import loglevel_option, set_up_logging
from celery_wire.cli.target import Target
from celery_wire.worker import run_worker


@click.command()
@click.option(
    "-c", "--concurrency", type=click.IntRange(min=1), help="Tasks at a time. [default: CPUs]"
)
@click.option("-n", "--hostname", help="The node's name, such as w1@%h. [default: celery@%h]")
@click.option("-Q", "--queues", default="", help="Queues to consume, with commas between.")
@loglevel_option
@click.pass_obj
def worker(
    target: Target, concurrency: int | None, hostname: str | None, queues: str, loglevel: str
) -> None:
    """Run the app's tasks."""
    app = target.load(needs_tasks=True)
    set_up_logging(loglevel)
    run_worker(app, concurrency, hostname, split_names(queues))


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
