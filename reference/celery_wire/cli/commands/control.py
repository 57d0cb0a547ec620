"""`celery-wire status`, `inspect` and `control`, which send commands to workers."""

import json
import re
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
import msgspec
from msgspec import Struct

from celery_wire.admin.workers import shown_arguments
from celery_wire.cli.app_options import split_names, with_app
from celery_wire.cli.names import suggestion
from celery_wire.cli.output import as_text, as_time, json_option, print_json, print_table
from celery_wire.client.app import App
from celery_wire.client.masking import without_beat_arguments
from celery_wire.protocol.control import commands
from celery_wire.protocol.control.commands import listed
from celery_wire.protocol.text import printable

# The exit status when a worker does not reply. Celery uses the same: EX_UNAVAILABLE.
_NO_REPLY_STATUS = 69
_LISTS_TASKS = ("active", "reserved", "scheduled", "query_task")
_HIDDEN = "(hidden: add safe=false)"
_TASK_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")
_UUID = re.compile(r"[0-9a-f-]{32,36}")
_RECORDED = "The revoke is recorded on the broker, for celery-wire workers that start later"


def _addressed(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "-d", "--destination", multiple=True, help="Node names, with commas between."
    )(command)
    command = click.option(
        "-t",
        "--timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=1.0,
        show_default=True,
        help="Seconds to wait for answers.",
    )(command)
    return json_option(command)


@click.command()
@_addressed
@with_app
def status(app: App, **options: Any) -> None:
    """List the workers that answer."""
    _ask(app, "ping", {}, **options)


@click.command(epilog=f"Commands: {', '.join(commands.INSPECT)}, and the app's own.")
@click.argument("command")
@click.argument("words", metavar="[VALUE | NAME=VALUE]...", nargs=-1)
@_addressed
@with_app
def inspect(app: App, command: str, words: Sequence[str], **options: Any) -> None:
    """Ask workers what they are doing."""
    custom = app.commands.get(command)
    if command in commands.CONTROL or (custom and custom.kind == "control"):
        raise click.UsageError(f"{command} changes a worker: use `celery-wire control {command}`")
    arguments = _arguments(app, command, words)
    if command in _LISTS_TASKS and not custom:
        arguments.setdefault("safe", True)
    _ask(app, command, arguments, **options)


@click.command(epilog=f"Commands: {', '.join(commands.CONTROL)}, and the app's own.")
@click.argument("command")
@click.argument("words", metavar="[VALUE | NAME=VALUE]...", nargs=-1)
@_addressed
@with_app
def control(app: App, command: str, words: Sequence[str], **options: Any) -> None:
    """Tell workers to do something."""
    if command in ("pause", "resume") and command not in app.commands:
        raise click.UsageError(f"that is a command of its own: `celery-wire {command} QUEUE`")
    arguments = _arguments(app, command, words)
    if command in ("revoke", "terminate"):
        _refuse_task_names(app, [word for word in words if word in listed(arguments["task_id"])])
    if command == "shutdown":
        # Workers do not answer this one, so a ping shows who is there to get it.
        nodes, _ = _send(app, "ping", {}, **options)
        if nodes:
            app.control.shutdown(destination=list(nodes))
        _show({node: {"ok": "told to shut down"} for node in nodes}, **options)
    else:
        _ask(app, command, arguments, **options)


def _refuse_task_names(app: App, ids: Sequence[str]) -> None:
    for each in ids:
        # To list a Celery app's tasks imports its modules, which a usual id need not wait for.
        if _TASK_NAME.fullmatch(each) or (not _UUID.fullmatch(each) and each in app.task_names):
            raise click.UsageError(
                printable(
                    f"{each} looks like a task's name, and this takes ids. To delete waiting tasks "
                    f"by name, use `celery-wire purge --task {each}`. If it is an id, "
                    f"write task_id={each}"
                )
            )


def _hint(app: App, command: str) -> str:
    known = *commands.CONTROL, *commands.INSPECT, *app.commands
    return "" if command in known else suggestion(command, known)


def _arguments(app: App, command: str, words: Sequence[str]) -> dict[str, Any]:
    custom = app.commands.get(command)
    kind = custom.arguments if custom else (commands.CONTROL | commands.INSPECT).get(command)
    if kind is None:
        return _named_values(command, words, _hint(app, command))
    given = _fill_fields(command, kind, words)
    try:
        converted = commands.read_arguments(command, given, kind)
        arguments = {name: msgspec.to_builtins(getattr(converted, name)) for name in given}
        if kind is commands.RevokeByStamps:
            arguments["headers"] = commands.stamp_values(arguments["headers"])
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from None
    # Celery's worker takes any text for the name of a signal.
    if not custom and arguments.get("signal", "").isdecimal():
        arguments["signal"] = int(arguments["signal"])
    return arguments


def _fill_fields(command: str, kind: type[Struct], words: Sequence[str]) -> dict[str, Any]:
    """Assign NAME=VALUE words by name, and the others in order. A list takes all that remain."""
    fields = msgspec.structs.fields(kind)
    given: dict[str, Any] = {}
    positional = []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and (field := next((f for f in fields if f.name == name), None)):
            given[name] = [*given.get(name, ()), value] if _takes_list(field.type) else value
        else:
            positional.append(word)
    for field in (field for field in fields if field.name not in given):
        if positional and _takes_list(field.type):
            given[field.name], positional = positional, []
        elif positional:
            given[field.name] = positional.pop(0)
    if positional:
        names = ", ".join(field.name for field in fields) or "nothing"
        raise click.UsageError(f"too many values: {command} takes {names}")
    return given


def _takes_list(annotation: Any) -> bool:
    return any(typing.get_origin(t) is list for t in (annotation, *typing.get_args(annotation)))


def _named_values(command: str, words: Sequence[str], hint: str) -> dict[str, Any]:
    """For a command known only to the workers. A value is JSON if it can be, or else text."""
    arguments = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise click.UsageError(
                f"{command} is not known here: give its values as NAME=VALUE.{hint}"
            )
        try:
            arguments[name] = json.loads(value)
        except ValueError:
            arguments[name] = value
    return arguments


def _ask(app: App, command: str, arguments: dict[str, Any], **options: Any) -> None:
    answers, is_recorded = _send(app, command, arguments, **options)
    if arguments.get("safe") and command in _LISTS_TASKS:
        _hide_arguments(answers)
    elif command == "conf":
        answers = {
            k: without_beat_arguments(v) if type(v) is dict else v for k, v in answers.items()
        }
    has_failed = all(isinstance(each, dict) and "error" in each for each in answers.values())
    if has_failed and (hint := _hint(app, command)):
        click.echo(f"{printable(command)} is no built-in command.{hint}", err=True)
    if is_recorded:
        click.echo(_RECORDED, err=True)
    elif is_recorded is False and not answers:
        click.echo(
            "The revoke is not recorded, so it holds only for a worker that got it", err=True
        )
    # A record keeps a task from starting, but it takes a worker to stop one that is running.
    terminates = command == "terminate" or arguments.get("terminate")
    _show(answers, needs_answer=bool(terminates or not is_recorded), **options)


def _hide_arguments(answer: Any) -> None:
    if isinstance(answer, dict) and {"id", "name", "args", "kwargs"} <= answer.keys():
        answer |= {name: shown_arguments(answer[name]) or _HIDDEN for name in ("args", "kwargs")}
    elif isinstance(answer, dict | list):
        for each in answer.values() if isinstance(answer, dict) else answer:
            _hide_arguments(each)


def _send(
    app: App,
    command: str,
    arguments: dict[str, Any],
    destination: Sequence[str],
    timeout: float,
    **_: Any,
) -> tuple[dict[str, Any], bool | None]:
    """Each worker's answer, and for a revoke whether it is on record."""
    nodes = split_names(",".join(destination))
    sent = app.control.send(command, arguments, nodes, reply=True, timeout=timeout)
    answers = {node: answer for reply in sent.replies or () for node, answer in reply.items()}
    return answers, sent.is_recorded


def _show(
    answers: dict[str, Any],
    destination: Sequence[str],
    timeout: float,
    as_json: bool,
    needs_answer: bool = True,
) -> None:
    answers = dict(sorted(answers.items()))
    if as_json:
        print_json(answers)
    elif answers:
        _print_answers(answers)
    silent = [node for node in split_names(",".join(destination)) if node not in answers]
    if silent or (needs_answer and not answers):
        who = f"no answer from {as_text(', '.join(silent))}" if silent else "no worker answered"
        click.echo(f"Error: {who} within {timeout:g} s", err=True)
        raise SystemExit(_NO_REPLY_STATUS)
    if not answers:
        click.echo(f"No worker answered within {timeout:g} s", err=True)
    if any(isinstance(answer, dict) and "error" in answer for answer in answers.values()):
        raise SystemExit(1)


def _print_answers(answers: dict[str, Any]) -> None:
    rows = [{"worker": node, **row} for node, answer in answers.items() for row in _rows(answer)]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print_table(columns, ([row.get(column) for column in columns] for row in rows))


def _rows(answer: Any) -> Iterator[dict[str, Any]]:
    match answer:
        case {"ok": str(text)} if len(answer) == 1:
            yield from ({"answer": line} for line in text.splitlines() or [""])
        case {"error": error} if len(answer) == 1:
            yield {"error": error}
        case {"eta": eta, "request": dict(request)}:
            yield from ({"eta": eta, **row} for row in _rows(request))
        case {"id": _, "name": _, "args": _}:
            row = {name: answer.get(name) for name in ("id", "name", "args", "kwargs")}
            started = answer.get("time_start")
            yield row | ({"started": as_time(started)} if type(started) in (int, float) else {})
        case {"name": name, "exchange": {"name": exchange, "type": kind}, "routing_key": key}:
            yield {"queue": name, "exchange": exchange, "type": kind, "routing key": key}
        case dict() if answer:
            yield from ({"name": name, "value": value} for name, value in _flattened(answer))
        case list() if answer:
            yield from (row for item in answer for row in _rows(item))
        case [] | {} | None:
            yield {"answer": "(none)"}
        case _:
            yield {"answer": answer}


def _flattened(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
