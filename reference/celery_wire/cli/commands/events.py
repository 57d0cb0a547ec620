"""`celery-wire events`, which shows workers and tasks live, or prints each event."""

import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import click

from celery_wire.cli.app_options import with_app
from celery_wire.cli.output import make_table, print_json
from celery_wire.client.app import App
from celery_wire.client.events import Receiver
from celery_wire.errors import EncodeError
from celery_wire.protocol.events.monitor_state import State, TaskState

if TYPE_CHECKING:
    from rich.console import RenderableType

_REFRESH_INTERVAL = 0.5


@click.command()
@click.option("-d", "--dump", is_flag=True, help="Print each event as a line of JSON.")
@with_app
def events(app: App, dump: bool) -> None:
    """Watch workers and tasks, until Ctrl-C. Workers send task events only with -E."""
    with suppress(KeyboardInterrupt), app.events.Receiver() as receiver:
        click.echo(f"Listening for events at {app.broker.location}", err=True)
        if not dump:
            _watch(receiver)
        for event in receiver.events():
            with suppress(EncodeError):  # msgpack holds a few things that JSON cannot.
                print_json(event)


def _watch(receiver: Receiver) -> None:
    from rich.live import Live

    with Live(screen=True, auto_refresh=False) as live:
        if not live.console.is_terminal:
            raise click.UsageError("the live view needs a terminal: use --dump")
        receiver.snapshots(
            lambda state: live.update(
                render(state, time.time(), live.console.height), refresh=True
            ),
            _REFRESH_INTERVAL,
        )


def render(state: State, now: float, height: int) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    workers = sorted(state.workers.values(), key=lambda w: (w.status(now) != "online", w.hostname))
    workers = workers[: max(height // 3, 1)]
    shown = ("active", "processed", "loadavg")
    worker_rows = [[w.hostname, w.status(now), *map(w.latest.get, shown)] for w in workers]
    counts = Counter(task.state for task in state.tasks.values())
    summary = "  ".join(f"{name} {count}" for name, count in sorted(counts.items()))
    newest = islice(reversed(state.tasks.values()), max(height - len(workers) - 5, 1))
    task_columns = ("time", "id", "task", "state", "worker", "args", "outcome")
    return Group(
        make_table(("worker", "status", "active", "processed", "load"), worker_rows, one_line=True),
        Text(f"\n{summary or 'No task events yet. Workers send them with -E.'}\n"),
        make_table(task_columns, map(_task_row, newest), one_line=True),
    )


def _task_row(task: TaskState) -> list[object]:
    clock = time.strftime("%H:%M:%S", time.localtime(min(max(task.timestamp, 0), 2**32)))
    outcome = task.exception or task.result
    return [clock, task.uuid[:8], task.name, task.state, task.worker, task.args, outcome]
