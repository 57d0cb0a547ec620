"""`celery-wire waiting`, `parked`, `purge` and `unpark`, for tasks that no worker has taken."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from msgspec import structs

from celery_wire.admin import queued
from celery_wire.admin.queues import queue_rows
from celery_wire.admin.tasks import identify, is_named, summarise
from celery_wire.admin.workers import ask_workers
from celery_wire.cli.app_options import split_names, with_app
from celery_wire.cli.filters import queues_option, task_option
from celery_wire.cli.names import check_queues, chosen_queues, suggestion
from celery_wire.cli.output import as_time, json_option, plural, print_json, print_table
from celery_wire.cli.progress import progress
from celery_wire.client.app import App
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.text import printable

_CANNOT_LIST = "RabbitMQ shows a message only by delivering it, which would disturb the queue. "
_TIMES = ("sent_at", "eta", "expires", "due")


def _listing(command: Callable[..., None]) -> Callable[..., None]:
    limit = click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
    return queues_option(task_option(limit(json_option(with_app(command)))))


@click.command()
@_listing
def waiting(app: App, queues: str, **options: Any) -> None:
    """List the tasks that are ready, in the order in which workers will take them."""
    admin, names = app.broker.admin, chosen_queues(app, queues)
    if not admin.lists_tasks:
        raise click.ClickException(_CANNOT_LIST + "`queues` counts them.")
    found = ((None, delivery) for name in names for delivery in admin.ready(name))
    _list(app, found, sum(admin.counts(name).ready for name in names), "sent_at", **options)


@click.command()
@_listing
def parked(app: App, queues: str, **options: Any) -> None:
    """List the tasks that wait for an ETA or a rate limit, soonest first."""
    admin, names = app.broker.admin, chosen_queues(app, queues)
    if not admin.lists_tasks:
        raise click.ClickException(
            _CANNOT_LIST + "`inspect scheduled` lists those that workers know."
        )
    found = heapq.merge(*map(admin.parked, names), key=lambda each: each[0])
    _list(app, found, sum(admin.counts(name).parked for name in names), "due", **options)


@click.command()
@click.option("-Q", "--queues", default="", help="With commas between. [default: the app's]")
@click.option("-X", "--exclude-queues", default="", help="Queues to leave alone.")
@task_option
@click.option("-f", "--force", is_flag=True, help="Do not ask.")
@with_app
def purge(app: App, queues: str, exclude_queues: str, tasks: Sequence[str], force: bool) -> None:
    """Delete waiting tasks, parked ones too. This cannot be undone."""
    given, excluded = split_names(queues), split_names(exclude_queues)
    check_queues(app, [*given, *excluded])
    everywhere = chosen_queues(app, "")
    # A task's name says what is meant, in whichever queue it is.
    names = [n for n in given or (everywhere if tasks else app.queue_names) if n not in excluded]
    shown = printable(", ".join(names))
    if not force:
        what = printable(" or ".join(tasks)) + " " if tasks else ""
        question = f"Delete every waiting {what}task of {shown} at {app.broker.location}?"
        click.confirm(question, abort=True)
    deleted, hints = _purge_named(app, names, tasks) if tasks else (app.control.purge(names), "")
    click.echo(f"Deleted {plural(deleted, 'task')} from {shown}.{hints}")
    _say_what_is_left(app, names if given else sorted({*everywhere, *names}))


@click.command()
@queues_option
@with_app
def unpark(app: App, queues: str) -> None:
    """Restore parked tasks to their queues, before going back to Celery's workers.

    They keep their ETAs. Stop our workers first, or they park them again.
    """
    names, moved = chosen_queues(app, queues), 0
    with progress("Queues", len(names)) as advance:
        for name in names:
            advance()
            moved += app.broker.admin.unpark(name)
    click.echo(f"Restored {moved} parked tasks.")


def _list(
    app: App,
    found: Iterable[tuple[float | None, Delivery]],
    total: int,
    time_column: str,
    tasks: Sequence[str],
    limit: int,
    as_json: bool,
) -> None:
    seen: set[str] = set()

    def matches(delivery: Delivery) -> bool:
        advance()
        if tasks:
            seen.add(name := identify(delivery, app.limits).name)
        return not tasks or is_named(name, tasks)

    with progress("Searching", total) as advance:
        chosen = ((due, delivery) for due, delivery in found if matches(delivery))
        rows = [
            structs.asdict(summarise(delivery, app.limits)) | ({"due": due} if due else {})
            for due, delivery in itertools.islice(chosen, limit)
        ]
    rows = [row | {name: as_time(row[name]) for name in _TIMES if name in row} for row in rows]
    columns = (time_column, "queue", "task", "task_id", "args", "kwargs")
    if as_json:
        print_json(rows)
    elif rows:
        print_table(columns, ([row[name] or "unknown" for name in columns] for row in rows))
    if not rows:
        hints = "".join(suggestion(name, seen) for name in tasks)
        click.echo(f"None of {total:,} matches.{hints}" if total else "There is none.", err=as_json)
    elif len(rows) == limit < total:
        click.echo(f"These are the first {limit}. --limit lists more, of {total:,}.", err=True)


def _purge_named(app: App, queues: Sequence[str], tasks: Sequence[str]) -> tuple[int, str]:
    """How many were deleted, and what may have been meant by a name that none had."""
    counts = map(app.broker.admin.counts, queues)
    seen: set[str] = set()

    def is_chosen(task: TaskMessage, _: Delivery) -> bool:
        advance()
        seen.add(task.name)
        return is_named(task.name, tasks)

    with progress("Purging", sum(each.ready + each.parked for each in counts)) as advance:
        deleted = queued.delete(app, queues, is_chosen)
    unmatched = [name for name in tasks if not any(is_named(each, [name]) for each in seen)]
    return deleted, "".join(suggestion(name, seen) for name in unmatched)


def _say_what_is_left(app: App, queues: Sequence[str]) -> None:
    for row in queue_rows(app, queues, ask_workers(app.control, timeout=1)):
        counts = {"ready": row.ready, "parked": row.parked, "held by workers": row.held}
        counts |= {"failed": row.failed, "quarantined": row.quarantined}
        left = [
            f"{'an unknown number' if count is None else f'{count:,}'} {place}"
            for place, count in counts.items()
            if count != 0
        ]
        if left:
            click.echo(f"Left in {printable(row.queue)}: {', '.join(left)}.")
