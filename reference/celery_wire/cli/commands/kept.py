"""`celery-wire failed` and `quarantine`, which list, show, send again and drop what is kept."""

import base64
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import Struct, structs

from celery_wire.admin import kept
from celery_wire.admin.tasks import may_hide_arguments, summarise
from celery_wire.brokers.base import KeptStore
from celery_wire.cli.app_options import with_app
from celery_wire.cli.filters import queues_option, since_option, task_option
from celery_wire.cli.names import SuggestingGroup, chosen_queues, suggestion
from celery_wire.cli.output import as_text, json_option, plural, print_json, print_table
from celery_wire.cli.progress import progress
from celery_wire.client.app import App
from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.safety.kept import Kept
from celery_wire.protocol.text import brief, printable

_ROWS_ON_A_TERMINAL = 50


class _Kind(Struct, frozen=True):
    """What differs between the two groups of commands."""

    store: Callable[[App], KeptStore]
    noun: str
    absent: str
    empty: str
    # The name of the label's `reason`.
    reason: str
    resent: str


@click.group(cls=SuggestingGroup)
@click.pass_context
def failed(context: click.Context) -> None:
    """Deal with tasks that have failed. An ID is an entry's id, or a task's."""
    words = "failed task", "not among the failed tasks", "No failed task is kept."
    context.meta[__name__] = _Kind(
        lambda app: app.broker.admin.failed, *words, "exception", "Retried"
    )


@click.group(cls=SuggestingGroup)
@click.pass_context
def quarantine(context: click.Context) -> None:
    """Deal with messages that could not be run. An ID is an entry's id, or a task's."""
    words = "message", "not in quarantine", "Nothing is in quarantine."
    context.meta[__name__] = _Kind(
        lambda app: app.broker.admin.quarantine, *words, "reason", "Replayed"
    )


class _Choice:
    """The entries that a command's options choose. It notes what it sees, to explain a miss."""

    def __init__(
        self,
        app: App,
        queues: str,
        ids: Sequence[str] = (),
        tasks: Sequence[str] = (),
        since: float | None = None,
    ) -> None:
        self.kind: _Kind = click.get_current_context().meta[__name__]
        self.store = self.kind.store(app)
        self.queues = chosen_queues(app, queues)
        self.count = 0
        self._selection = kept.Selection({*ids}, tasks, since)
        self._found: set[str] = set()
        self._names: set[str] = set()

    def __call__(self, entry: Kept) -> bool:
        self._names.add(entry.label.task)
        if is_chosen := self._selection(entry):
            self.count += 1
            if self._selection.ids:
                self._found |= {entry.label.id, entry.label.task_id}
        return is_chosen

    def each(self, on_entry: Callable[[Kept], object]) -> None:
        kept.visit(self.store, self.queues, lambda entry: self(entry) and on_entry(entry))

    def total(self) -> int:
        return sum(map(self.store.count, self.queues))

    def nothing_matches(self) -> str:
        if not self._names:
            return self.kind.empty
        hints = (suggestion(name, self._names) for name in {*self._selection.tasks} - self._names)
        return f"No {self.kind.noun} matches.{''.join(hints)}"

    def check_found(self) -> None:
        if missing := sorted({*self._selection.ids} - self._found):
            others = f" ({self.count} others were dealt with)" if self.count else ""
            hint = ". For a task's name, use --task" if self._names.intersection(missing) else ""
            raise click.ClickException(
                printable(f"{self.kind.absent}: {', '.join(missing)}{others}{hint}")
            )
        if not self.count and {*self._selection.tasks} - self._names and self._names:
            raise click.ClickException(self.nothing_matches())


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    everything = click.option(
        "--all", "everything", is_flag=True, help="In place of ids or filters."
    )
    ids = click.argument("ids", metavar="[ID]...", nargs=-1)
    return ids(task_option(since_option(everything(queues_option(command)))))


def _check_options(everything: bool, options: dict[str, Any]) -> None:
    if "" in options["ids"]:
        raise click.UsageError("an id cannot be empty")
    if everything and options["ids"]:
        raise click.UsageError("give either ids or --all")
    if not (everything or options["ids"] or options["tasks"] or options["since"] is not None):
        raise click.UsageError("give ids, --task, --since or --all")


@click.command("list")
@_choosing
@click.option(
    "--limit",
    type=click.IntRange(1),
    help=f"Only the newest. [default: {_ROWS_ON_A_TERMINAL} on a terminal, and otherwise all]",
)
@json_option
@with_app
def list_(app: App, everything: bool, limit: int | None, as_json: bool, **options: Any) -> None:
    """List them, oldest first, with the cause of each."""
    choice = _Choice(app, **options)
    rows: list[dict[str, Any]] = []
    choice.each(lambda entry: rows.append(_summary(entry, choice.kind, app)))
    rows.sort(key=lambda row: row["time"])
    if not (limit or everything or as_json) and sys.stdout.isatty():
        limit = _ROWS_ON_A_TERMINAL
    shown = rows[-(limit or len(rows)) :]
    if as_json:
        print_json(shown)
    elif shown:
        columns = ("id", "time", "queue", "task", "task_id", choice.kind.reason)
        print_table(columns, ([row[column] for column in columns] for row in shown))
    if not rows:
        click.echo(choice.nothing_matches(), err=as_json)
    elif len(shown) < len(rows):
        click.echo(
            f"These are the newest {len(shown)} of {len(rows):,}. --all lists all.", err=True
        )


@click.command()
@click.argument("ids", metavar="[ID]", nargs=-1)
@task_option
@since_option
@queues_option
@json_option
@click.option("--reveal", is_flag=True, help="Show the body even if argsrepr hides some of it.")
@click.option("--raw", is_flag=True, help="Write only the original bytes, to a file or pipe.")
@with_app
def show(app: App, as_json: bool, reveal: bool, raw: bool, **options: Any) -> None:
    """Show one. Of several that match, the latest."""
    if raw and sys.stdout.isatty():
        raise click.UsageError("--raw would write control codes to the terminal: redirect it")
    if len(options["ids"]) > 1 or not any(options[name] for name in ("ids", "tasks", "since")):
        raise click.UsageError("give one id, or --task or --since for the latest of those")
    choice = _Choice(app, **options)
    latest: list[Kept] = []

    def keep_latest(entry: Kept) -> None:
        latest[:] = [max([entry, *latest], key=lambda each: each.label.timestamp)]

    choice.each(keep_latest)
    choice.check_found()
    if not latest:
        raise click.ClickException(choice.nothing_matches())
    if raw:
        sys.stdout.buffer.write(latest[0].original)
    else:
        _print_entry(latest[0], choice.kind, app, as_json, reveal)


@click.command()
@_choosing
@with_app
def send_again(app: App, everything: bool, **options: Any) -> None:
    """Put them back on their queues, under their own ids. It is safe to interrupt."""
    _check_options(everything, options)
    choice, done = _Choice(app, **options), kept.Retried()
    kind = choice.kind
    try:
        with progress("Sending", choice.total()) as advance:
            kept.retry(app, choice.store, choice.queues, _advancing(advance, choice), done)
    except click.ClickException:
        _print_retried(kind, done)
        raise
    _print_retried(kind, done)
    choice.check_found()


@click.command()
@_choosing
@click.option("-f", "--force", is_flag=True, help="Without ids, do not ask.")
@with_app
def drop(app: App, everything: bool, force: bool, **options: Any) -> None:
    """Delete them. This cannot be undone."""
    _check_options(everything, options)
    if not (options["ids"] or force):
        (counted := _Choice(app, **options)).each(lambda _: None)
        if counted.count:
            what = plural(counted.count, counted.kind.noun)
            click.confirm(f"Delete {what} at {app.broker.location}?", abort=True)
    choice = _Choice(app, **options)
    with progress("Dropping", choice.total()) as advance:
        dropped = kept.drop(choice.store, choice.queues, _advancing(advance, choice))
    click.echo(f"Dropped {plural(dropped, choice.kind.noun)}.")
    choice.check_found()


for _group, _verb in ((failed, "retry"), (quarantine, "replay")):
    for _command in (list_, show, drop):
        _group.add_command(_command)
    _group.add_command(send_again, _verb)


def _advancing(advance: Callable[[], None], choice: _Choice) -> kept.Chooser:
    def is_chosen(entry: Kept) -> bool:
        advance()
        return choice(entry)

    return is_chosen


def _print_retried(kind: _Kind, done: kept.Retried) -> None:
    click.echo(f"{kind.resent} {plural(done.sent, kind.noun)}.")
    if done.expired:
        click.echo(f"Left {done.expired:,} whose `expires` has passed: no worker would run those.")
    for part, count in sorted(done.workflows.items()):
        click.echo(f"For {count:,} of them: {kept.WORKFLOW_NOTES[part]}")


def _summary(entry: Kept, kind: _Kind, app: App) -> dict[str, Any]:
    label = {name: value or None for name, value in structs.asdict(entry.label).items()}
    label[kind.reason] = label.pop("reason")
    task = summarise(Delivery(entry.message, entry.queue), app.limits)
    shown = {"args": task.args, "kwargs": task.kwargs, "retries": task.retries}
    where = {"time": entry.label.time, "queue": entry.queue, "size": len(entry.original)}
    return label | where | shown


def _print_entry(entry: Kept, kind: _Kind, app: App, as_json: bool, reveal: bool) -> None:
    message = entry.message
    fields = _summary(entry, kind, app)
    fields |= {"content_type": message.content_type, "headers": _as_json(message.headers)}
    if not reveal and may_hide_arguments(message, app.limits):
        click.echo("The body may have more than argsrepr shows. --reveal prints it.", err=True)
    else:
        with suppress(DecodeError):
            fields["body"] = _as_json(encoding.decode(message, app.limits))
        if as_json:
            fields["original_base64"] = base64.b64encode(entry.original).decode()
        else:
            fields["original"] = entry.original[:4096].decode(errors="backslashreplace")
    if as_json:
        return print_json(fields | {"traceback": entry.traceback or None})
    for name, value in fields.items():
        click.echo(f"{name + ':':14}{as_text(value)}")
    for line in entry.traceback.splitlines():
        click.echo(f"  {printable(line)}")
    return None


def _as_json(value: Any) -> Any:
    try:
        encoding.check_depth(value, 200)
        encoding.dumps(value)
    except (DecodeError, EncodeError):
        return brief(value)
    return value
