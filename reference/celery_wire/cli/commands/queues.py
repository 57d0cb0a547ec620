"""`celery-wire queues` and `migrate`, which count and move tasks, and `shell`."""

import code
from collections import Counter

import click
from msgspec import structs

from celery_wire.brokers import open_broker
from celery_wire.cli.app_options import split_names, with_app, with_users_app
from celery_wire.cli.output import json_option, print_json, print_table
from celery_wire.client.app import App
from celery_wire.client.canvas import chain, chord, group
from celery_wire.protocol.text import printable

_queues_option = click.option(
    "-Q", "--queues", "names", default="", help="With commas between. [default: all known]"
)
_COLUMNS = ("queue", "ready", "running", "parked", "quarantined")


@click.command()
@_queues_option
@json_option
@click.option(
    "-t", "--timeout", type=click.FloatRange(0), default=1.0, help="For workers to answer."
)
@with_app
def queues(app: App, names: str, as_json: bool, timeout: float) -> None:
    """Count each queue's tasks. Those that are running are asked of the workers."""
    admin = app.broker.admin
    answers = app.control.inspect(timeout=timeout).active(safe=True) or {}
    running = Counter(
        info.get("queue") or info.get("routing_key")
        for tasks in answers.values()
        for task in (tasks if isinstance(tasks, list) else ())
        if isinstance(task, dict) and isinstance(info := task.get("delivery_info"), dict)
    )
    known = {*app.queue_names, *admin.queues(), *filter(None, running)}
    rows = []
    for name in split_names(names) or sorted(known):
        counts = admin.counts(name)
        rows.append((name, counts.ready, running[name], counts.parked, counts.quarantined))
    if as_json:
        print_json([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    else:
        print_table(_COLUMNS, rows)


@click.command()
@click.argument("source_url", metavar="FROM")
@click.argument("destination_url", metavar="TO")
@_queues_option
@with_app
def migrate(app: App, source_url: str, destination_url: str, names: str) -> None:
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
    chosen = split_names(names) or sorted({*app.queue_names, *source.admin.queues()})
    migrate_revocations(source, destination)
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
    source.close()
    destination.close()
    if not has_no_workers:
        raise click.ClickException(
            f"workers at {source.location} may still hold tasks: stop them, and run this again"
        )


@click.command()
@with_users_app
def shell(app: App) -> None:
    """Start Python with the app and its tasks at hand."""
    celery_app = getattr(app, "celery", None)
    tasks = {name.rpartition(".")[2]: (celery_app or app).tasks[name] for name in app.user_tasks}
    canvas = {} if celery_app else {"chain": chain, "group": group, "chord": chord}
    names = {**canvas, **tasks, "app": celery_app or app}
    code.interact(printable(f"Ready: {', '.join(sorted(names))}"), local=names, exitmsg="")
