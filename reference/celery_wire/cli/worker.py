"""`celery-wire worker`."""

import click

from celery_wire.cli.logs import loglevel_option, set_up_logging
from celery_wire.cli.target import split_names, with_users_app
from celery_wire.client.app import App
from celery_wire.worker import run_worker


def _parse_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    maximum, _comma, minimum = text.partition(",")
    try:
        return int(maximum), int(minimum or 0)
    except ValueError:
        raise click.BadParameter("give two whole numbers, as in 10,2") from None


@click.command()
@click.option(
    "-c", "--concurrency", type=click.IntRange(min=1), help="Tasks at a time. [default: CPUs]"
)
@click.option("-n", "--hostname", help="The node's name, such as w1@%h. [default: celery@%h]")
@click.option("-Q", "--queues", default="", help="Queues to consume, with commas between.")
@click.option("-E", "--task-events", "--events", is_flag=True, help="Send task events.")
@click.option("--autoscale", metavar="MAX,MIN", callback=_parse_range, help="In place of -c.")
@click.option("-B", "--beat", is_flag=True, help="Also send periodic tasks.")
@loglevel_option
@with_users_app
def worker(
    app: App,
    concurrency: int | None,
    hostname: str | None,
    queues: str,
    task_events: bool,
    autoscale: tuple[int, int] | None,
    beat: bool,
    loglevel: str,
) -> None:
    """Run the app's tasks."""
    set_up_logging(loglevel)
    if task_events:
        app.override(worker_send_task_events=True)
    run_worker(app, concurrency, hostname, split_names(queues), autoscale, beat)
