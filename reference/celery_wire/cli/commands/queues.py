"""`celery-wire queues`, `pause` and `resume`, which count each queue's tasks and stop them."""

import click
import msgspec
from msgspec.structs import astuple

from celery_wire.admin.queues import QueueRow, known_queues, queue_rows
from celery_wire.admin.workers import ask_workers
from celery_wire.cli.app_options import split_names, with_app
from celery_wire.cli.filters import queues_option
from celery_wire.cli.names import check_queues, unknown_queues
from celery_wire.cli.output import json_option, plural, print_json, print_table
from celery_wire.client.app import App
from celery_wire.protocol.text import printable

_timeout_option = click.option(
    "-t", "--timeout", type=click.FloatRange(0), default=1.0, help="For workers to answer."
)


@click.command()
@queues_option
@json_option
@_timeout_option
@with_app
def queues(app: App, queues: str, as_json: bool, timeout: float) -> None:
    """Count each queue's tasks. Those that are running are asked of the workers."""
    check_queues(app, names := split_names(queues))
    answers = ask_workers(app.control, timeout)
    rows = queue_rows(app, names or known_queues(app, answers), answers)
    if as_json:
        print_json(msgspec.to_builtins(rows))
    else:
        print_table(QueueRow.__struct_fields__, ([*map(_cell, astuple(r))] for r in rows))


@click.command()
@click.argument("names", metavar="QUEUE...", nargs=-1, required=True)
@click.option("-f", "--force", is_flag=True, help="Even a queue that the broker does not have yet.")
@_timeout_option
@with_app
def pause(app: App, names: tuple[str, ...], force: bool, timeout: float) -> None:
    """Keep celery-wire workers, now and later, from starting a queue's tasks."""
    if unknown := " ".join(unknown_queues(app, () if force else names)):
        raise click.UsageError(f"{unknown} To pause it all the same, add --force.")
    for name in names:
        told = len(app.control.pause(name, reply=True, timeout=timeout) or ())
        click.echo(f"Paused {printable(name)}. {plural(told, 'worker')} confirmed it.")
    click.echo("Tasks that are running go on to their end.")
    workers = ask_workers(app.control, timeout).workers
    if others := [w.node for w in workers if not w.is_ours and {*names} & {*w.queues}]:
        raise click.ClickException(
            printable(f"Celery's own workers ignore a pause, and consume on: {', '.join(others)}. ")
            + "`celery-wire control cancel_consumer QUEUE` stops them until they restart"
        )


@click.command()
@click.argument("names", metavar="QUEUE...", nargs=-1, required=True)
@_timeout_option
@with_app
def resume(app: App, names: tuple[str, ...], timeout: float) -> None:
    """End a queue's pause."""
    paused = app.broker.admin.paused()
    check_queues(app, names)
    for name in names:
        # Even if it is not on record as paused, since an earlier command may have been killed.
        told = len(app.control.resume(name, reply=True, timeout=timeout) or ())
        if name in paused:
            click.echo(f"Resumed {printable(name)}. {plural(told, 'worker')} confirmed it.")
        else:
            others = f" Paused: {', '.join(sorted(paused))}." if paused else ""
            click.echo(printable(f"{name} was not paused.{others}"))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return round(value)
    return "unknown" if value is None else value
