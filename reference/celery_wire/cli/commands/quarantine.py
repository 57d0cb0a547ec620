"""`celery-wire quarantine` and `unpark`, which manage quarantined and parked messages."""

import base64
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import structs

from celery_wire.brokers.base import Decision
from celery_wire.cli.app_options import split_names, with_app
from celery_wire.cli.output import as_text, json_option, print_json, print_table
from celery_wire.client.app import App
from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding, results
from celery_wire.protocol.safety.quarantine import Quarantined
from celery_wire.protocol.text import brief, printable

_queues_option = click.option(
    "-Q", "--queues", default="", help="With commas between. [default: all that hold any]"
)
_ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1)
_all_option = click.option("--all", "everything", is_flag=True, help="In place of ids.")


@click.group()
def quarantine() -> None:
    """Deal with messages that could not be run. An ID is an entry's id, or a task's."""


@quarantine.command("list")
@_queues_option
@json_option
@with_app
def list_(app: App, queues: str, as_json: bool) -> None:
    """List the messages, oldest first, with the reason for each."""
    rows: list[dict[str, Any]] = []
    _review(app, queues, None, Decision.KEEP, lambda entry: rows.append(_summary(entry)))
    rows.sort(key=lambda row: row["time"])
    columns = ("id", "time", "queue", "task", "task_id", "reason")
    if as_json:
        print_json(rows)
    elif rows:
        print_table(columns, ([row[column] for column in columns] for row in rows))
    else:
        click.echo("Nothing is in quarantine.")


@quarantine.command()
@click.argument("entry_id", metavar="ID")
@_queues_option
@json_option
@click.option("--raw", is_flag=True, help="Write only the original bytes, to a file or pipe.")
@with_app
def show(app: App, entry_id: str, queues: str, as_json: bool, raw: bool) -> None:
    """Show one message. Of several with one task id, the latest."""
    if raw and sys.stdout.isatty():
        raise click.UsageError("--raw would write control codes to the terminal: redirect it")
    found: list[Quarantined] = []
    _review(app, queues, [entry_id], Decision.KEEP, found.append)
    entry = found[-1]
    if raw:
        sys.stdout.buffer.write(entry.original)
        return
    fields = _summary(entry) | _contents(entry, app.limits)
    if as_json:
        print_json(fields | {"original_base64": base64.b64encode(entry.original).decode()})
    else:
        fields["original"] = entry.original[:4096].decode(errors="backslashreplace")
        for name, value in fields.items():
            click.echo(f"{name + ':':14}{as_text(value)}")


@quarantine.command()
@_ids_argument
@_all_option
@_queues_option
@with_app
def replay(app: App, ids: Sequence[str], everything: bool, queues: str) -> None:
    """Put messages back on their queues."""

    def forget_failure(entry: Quarantined) -> None:
        # Otherwise a caller who asks now would be told of the old failure.
        backend, task_id = app.backend, entry.label.task_id
        with suppress(DecodeError):
            if backend and backend.shared and backend.read(task_id).status == results.FAILURE:
                backend.forget(task_id)

    count = _review(app, queues, _chosen(ids, everything), Decision.REPLAY, forget_failure)
    click.echo(f"Replayed {count} messages.")


@quarantine.command()
@_ids_argument
@_all_option
@_queues_option
@click.option("-f", "--force", is_flag=True, help="With --all, do not ask.")
@with_app
def drop(app: App, ids: Sequence[str], everything: bool, queues: str, force: bool) -> None:
    """Delete messages. This cannot be undone."""
    chosen = _chosen(ids, everything)
    if everything and not force:
        click.confirm(f"Delete every quarantined message at {app.broker.location}?", abort=True)
    click.echo(f"Dropped {_review(app, queues, chosen, Decision.DROP, lambda _: None)} messages.")


@click.command()
@_queues_option
@with_app
def unpark(app: App, queues: str) -> None:
    """Restore parked tasks to their queues, before going back to Celery's workers.

    They keep their ETAs. Stop our workers first, or they park them again.
    """
    admin = app.broker.admin
    moved = sum(map(admin.unpark, split_names(queues) or admin.queues()))
    click.echo(f"Restored {moved} parked tasks.")


def _chosen(ids: Sequence[str], everything: bool) -> Sequence[str] | None:
    if bool(ids) == everything:
        raise click.UsageError("give either ids or --all")
    return None if everything else ids


def _review(
    app: App,
    queues: str,
    ids: Sequence[str] | None,
    decision: Decision,
    visit: Callable[[Quarantined], None],
) -> int:
    """Call `visit` and apply `decision` to the entries with these ids, or all.

    Returns the count.
    """
    wanted, matched, count = set(ids or ()), set(), 0

    def decide(entry: Quarantined) -> Decision:
        nonlocal count
        names = wanted & ({entry.label.id, entry.label.task_id} - {""})
        if ids is not None and not names:
            return Decision.KEEP
        visit(entry)
        matched.update(names)
        count += 1
        return decision

    admin = app.broker.admin
    for queue in split_names(queues) or sorted({*app.queue_names, *admin.queues()}):
        admin.review_quarantine(queue, decide)
    if missing := sorted(wanted - matched):
        others = f" ({count} others were dealt with)" if count else ""
        raise click.ClickException(printable(f"not in quarantine: {', '.join(missing)}{others}"))
    return count


def _summary(entry: Quarantined) -> dict[str, Any]:
    label = {name: value or None for name, value in structs.asdict(entry.label).items()}
    return {**label, "time": entry.label.time, "queue": entry.queue, "size": len(entry.original)}


def _contents(entry: Quarantined, limits: encoding.Limits) -> dict[str, Any]:
    contents = {"content_type": entry.message.content_type, "headers": entry.message.headers}
    with suppress(DecodeError):
        contents["body"] = encoding.decode(entry.message, limits)
    return {name: _as_json(value) for name, value in contents.items()}


def _as_json(value: Any) -> Any:
    try:
        encoding.check_depth(value, 200)
        encoding.dumps(value)
    except (DecodeError, EncodeError):
        return brief(value)
    return value
