"""`celery-wire beat`, which sends periodic tasks or lists their next runs."""

import math
import socket
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from celery_wire.beat.base import BeatOptions, NextRun
from celery_wire.beat.main import beat_of, run_beat
from celery_wire.cli.app_options import AppOptions, app_options
from celery_wire.cli.daemon import daemon_options
from celery_wire.cli.logs import log_options, set_up_logging
from celery_wire.cli.output import json_option, print_json, print_table
from celery_wire.cli.pidfile import expand_path, holding_pidfile
from celery_wire.client.app import App
from celery_wire.protocol.text import printable

_COLUMNS = ("name", "task", "schedule", "next_run", "last_run")


@click.command(
    context_settings={"auto_envvar_prefix": "CELERY_BEAT", "ignore_unknown_options": True}
)
@daemon_options
@click.option(
    "--list", "listing", is_flag=True, help="Show each one's next and last run, and exit."
)
@json_option
@click.option("-S", "--scheduler", metavar="CLASS", help="A Celery app's scheduler.")
@click.option("-s", "--schedule", metavar="PATH", help="The file of Celery's default scheduler.")
@click.option("--max-interval", type=float, help="The most seconds that a scheduler sleeps.")
@click.option(
    "--enable-remote-control/--no-enable-remote-control",
    "remote_control",
    default=None,
    help="Answer `inspect ping`, with Celery 5.7.",
)
@click.option("-n", "--hostname", help="The node name under which it answers.")
@click.option("--pidfile", metavar="PATH")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- SETTING=VALUE...]")
@log_options
@app_options
def beat(
    listing: bool,
    as_json: bool,
    scheduler: str | None,
    schedule: str | None,
    max_interval: float | None,
    remote_control: bool | None,
    hostname: str | None,
    pidfile: str | None,
    words: tuple[str, ...],
    **more: Any,
) -> None:
    """Send periodic tasks. Run as many as you like: each tick is sent once."""
    given = click.get_current_context().obj.with_options(more)
    options = BeatOptions(scheduler, schedule, max_interval, remote_control, hostname)
    with _load(given, words) as app:
        sender = beat_of(app, options)
        if listing:
            return _print_runs(sender.next_runs(), as_json)
        node = f"beat@{socket.gethostname()}"
        banner = f"celery-wire beat: {sender.describe()}, broker {app.broker.location}"
        if not given.quiet:
            click.echo(printable(banner), err=True)
        set_up_logging(app, node, **more)
        with holding_pidfile(expand_path(pidfile, node) if pidfile else None):
            run_beat(sender)


def _load(given: AppOptions, words: Sequence[str]) -> App:
    found = given.find(needs_tasks=True)
    if found is not None and not isinstance(found, App):
        from celery_wire.compat.celery.beat import command_line

        return command_line.load(found, words)
    if words:
        raise click.UsageError(f"no such option or argument: {printable(words[0])}")
    return given.load(needs_tasks=True)


def _as_text(moment: datetime | None) -> str:
    return moment.isoformat("T", "seconds") if moment else ""


def _print_runs(runs: Sequence[NextRun], as_json: bool) -> None:
    rows = [
        (run.name, run.task, run.schedule, _as_text(run.when), _as_text(run.last))
        for run in sorted(runs, key=lambda r: (r.when.timestamp() if r.when else math.inf, r.name))
    ]
    if as_json:
        print_json([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    else:
        print_table([column.replace("_", " ") for column in _COLUMNS], rows)
