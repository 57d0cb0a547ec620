"""`celery-wire beat`, which sends periodic tasks or lists their next runs."""

import socket
import time
from datetime import datetime
from typing import Any

import click

from celery_wire.beat.identity import beat_name, entry_id
from celery_wire.beat.scheduler import run_beat
from celery_wire.cli.app_options import with_users_app
from celery_wire.cli.logs import log_options, set_up_logging
from celery_wire.cli.output import json_option, print_json, print_table
from celery_wire.cli.pidfile import expand_path, holding_pidfile
from celery_wire.client.app import App
from celery_wire.client.periodic import periodic_entries
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol import schedules
from celery_wire.protocol.safety.beat_state import entry_state, read_beat_state, with_version_1
from celery_wire.protocol.text import printable

_COLUMNS = ("name", "task", "schedule", "next_run")


@click.command()
@click.option("--list", "listing", is_flag=True, help="Show the next run of each, and exit.")
@json_option
@click.option("--pidfile", metavar="PATH")
@log_options
@with_users_app
def beat(app: App, listing: bool, as_json: bool, pidfile: str | None, **logs: Any) -> None:
    """Send periodic tasks. Run as many as you like: each tick is sent once."""
    if not listing:
        node = f"beat@{socket.gethostname()}"
        set_up_logging(app, node, **logs)
        count, broker = len(periodic_entries(app)), printable(app.broker.location)
        click.echo(f"celery-wire beat: {count} periodic tasks, broker {broker}", err=True)
        with holding_pidfile(expand_path(pidfile, node) if pidfile else None):
            run_beat(app)
    elif as_json:
        print_json([dict(zip(_COLUMNS, row, strict=True)) for row in _next_runs(app)])
    else:
        print_table([column.replace("_", " ") for column in _COLUMNS], _next_runs(app))


def _next_runs(app: App) -> list[tuple[str, str, str, str]]:
    entries, state, now = periodic_entries(app), {}, time.time()
    try:
        if app.conf.broker_url:
            stored = app.broker.beat_store(beat_name(app)).peek()
            state = with_version_1(read_beat_state(stored.state), stored.version_1, now)
    except BrokerUnavailable as error:
        click.echo(printable(f"Counting from now, as earlier runs are unknown: {error}"), err=True)
    rows = []
    for entry in entries:
        schedule, reached = entry.schedule, entry_state(state, entry_id(app, entry))
        decision = schedules.advance(schedule, reached, entry.catch_up, now)
        moment = now if decision.send else schedule.next_after(decision.state.last)
        zone = (
            schedule.zone
            if isinstance(schedule, schedules.Cron)
            else schedules.read_zone(app.conf.timezone)
        )
        when = datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")
        rows.append((moment, (entry.name, entry.signature.task, str(schedule), when)))
    return [row for _, row in sorted(rows)]
