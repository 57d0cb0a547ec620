"""`celery-wire call` and `result`, which send a task and read its result."""

from typing import Any

import click

from celery_wire.cli.app_options import with_app
from celery_wire.cli.names import suggestion, warn_of_mistyped_queues
from celery_wire.cli.output import as_text, json_option, print_json
from celery_wire.client.app import App
from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding, results
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.text import printable


class _Json(click.ParamType):  # type: ignore[type-arg]
    """An option whose value is a JSON array or object."""

    name = "json"

    def __init__(self, kind: type, described: str) -> None:
        self._kind = kind
        self._described = described

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parsed = encoding.loads(value.encode(errors="surrogateescape"), "json", _LIMITS)
        except DecodeError as error:
            self.fail(printable(str(error)), param, ctx)
        if not isinstance(parsed, self._kind):
            self.fail(f"it must be a JSON {self._described}", param, ctx)
        return parsed


_LIMITS = encoding.Limits()


@click.command()
@click.argument("name")
@click.option("-a", "--args", type=_Json(list, "array"), default="[]", help="Such as '[2, 3]'.")
@click.option("-k", "--kwargs", type=_Json(dict, "object"), default="{}")
@click.option("--countdown", type=float, help="Seconds to wait before it starts.")
@click.option("--eta", help="An ISO 8601 time with an offset.")
@click.option("--expires", help="Seconds, or an ISO 8601 time with an offset.")
@click.option("--queue")
@click.option("--exchange")
@click.option("--routing-key")
@click.option("--priority", type=int)
@click.option("--serializer")
@with_app
def call(app: App, name: str, args: list[Any], kwargs: dict[str, Any], **options: Any) -> None:
    """Send a task, and print its id."""
    if (expires := options["expires"]) and expires.replace(".", "", 1).isdecimal():
        options["expires"] = float(expires)
    warn_of_mistyped_queues(app, [options["queue"]] if options["queue"] else [])
    if name in app.tasks:
        try:
            sent = app.tasks[name].apply_async(args, kwargs, **options)
        except TypeError as error:
            raise click.UsageError(printable(str(error))) from None
    else:
        if (known := app.task_names) and name not in known:
            hint = suggestion(name, known) or " Only a worker of another app can run it."
            click.echo(f"Warning: the app has no task {printable(name)}.{hint}", err=True)
        sent = app.send_task(name, args, kwargs, **options)
    click.echo(sent.id)


@click.command()
@click.argument("task_id")
@click.option(
    "-t", "--timeout", type=click.FloatRange(0), help="Seconds to wait. [default: no end]"
)
@click.option("--traceback", is_flag=True, help="Also print a failed task's traceback.")
@json_option
@with_app
def result(app: App, task_id: str, timeout: float | None, traceback: bool, as_json: bool) -> None:
    """Wait for a task and print its value. The status is 1 unless it succeeded."""
    backend = app.require_backend()
    if not backend.shared:
        raise click.UsageError("only the process that sent a task can read its rpc:// result")
    try:
        app.AsyncResult(task_id).get(timeout, propagate=False)
    except TimeoutError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
    stored = backend.read(task_id)
    if as_json:
        fields = {"task_id": task_id, "status": stored.status, "result": stored.value}
        print_json({**fields, "traceback": stored.traceback, "date_done": stored.date_done})
    elif stored.status == results.SUCCESS:
        click.echo("null" if stored.value is None else as_text(stored.value))
    elif stored.ready:
        click.echo(printable(f"{stored.status}: {read_exception(stored.value)!r}"))
        for line in (stored.traceback or "").splitlines() if traceback else ():
            click.echo(printable(line))
    if stored.status != results.SUCCESS:
        raise SystemExit(1)
