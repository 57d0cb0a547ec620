"""`celery-wire migrate`, which moves tasks to another broker."""

import click
from msgspec import structs

from celery_wire.brokers import open_broker
from celery_wire.cli.app_options import split_names, with_app
from celery_wire.cli.filters import queues_option
from celery_wire.client.app import App
from celery_wire.client.base_app import BaseApp
from celery_wire.client.control import Control
from celery_wire.protocol.text import printable


@click.command()
@click.argument("source_url", metavar="FROM")
@click.argument("destination_url", metavar="TO")
@queues_option
@with_app
def migrate(app: App, source_url: str, destination_url: str, queues: str) -> None:
    """Move waiting tasks, parked ones too, to another broker. Stop FROM's workers first.

    Interrupting it loses nothing: run it again.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    from celery_wire.brokers.migration import Migration, migrate_revocations

    if source_url == destination_url:
        raise click.UsageError("FROM and TO are the same broker")
    source_settings = structs.replace(app.conf, broker_url=source_url, broker_write_url=None)
    source = open_broker(source_settings)
    destination = open_broker(structs.replace(source_settings, broker_url=destination_url))
    migration = Migration(source_settings, source, destination, app.router.queue)
    has_no_workers = migration.reclaim_held(
        lambda: click.echo(
            "Waiting for a worker or an earlier run to release its tasks.", err=True
        ),
    )
    chosen = split_names(queues) or sorted({*app.queue_names, *source.admin.queues()})
    migrate_revocations(source, destination)
    with BaseApp(None, structs.replace(source_settings, broker_url=destination_url)) as target:
        for name in source.admin.paused().intersection(chosen):
            Control(target).pause(name)
    moved = 0
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        for name in chosen:
            bar = progress.add_task(printable(name), total=None)

            def show(done: int, total: int, bar: TaskID = bar) -> None:
                progress.update(bar, completed=done, total=total)

            moved += migration.move_queue(app.router.queue(name), show)
    click.echo(f"Moved {moved} tasks from {source.location} to {destination.location}.")
    if left := sum(source.admin.counts(name).quarantined for name in chosen):
        click.echo(f"{left} quarantined messages stay at {source.location}.")
    if left := sum(map(source.admin.failed.count, chosen)):
        click.echo(f"{left} failed tasks stay at {source.location}.")
    source.close()
    destination.close()
    if not has_no_workers:
        raise click.ClickException(
            f"workers at {source.location} may still hold tasks: stop them, and run this again"
        )
