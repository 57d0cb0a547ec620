"""Logging for the commands that keep running."""

import json
import logging
import logging.handlers
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import click

from celery_wire.cli.pidfile import expand_path
from celery_wire.cli.printed import log_what_is_printed
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.text import printable
from celery_wire.worker.observers.log_stream import StderrHandler

_LEVELS = ("debug", "info", "warning", "error", "critical", "fatal")


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --loglevel, --logfile and --log-format to a command."""
    for option in (
        click.option("--log-format", type=click.Choice(["text", "json"]), default="text"),
        click.option("-f", "--logfile", metavar="PATH", help="In place of standard error."),
        click.option(
            "-l",
            "--loglevel",
            type=click.Choice(_LEVELS, case_sensitive=False),
            default="warning",
            show_default=True,
        ),
    ):
        command = option(command)
    return command


class _TextFormatter(logging.Formatter):
    """Formats a record as text, with control characters escaped."""

    def __init__(self) -> None:
        super().__init__("[%(asctime)s %(levelname)s %(process)d] %(task_prefix)s%(message)s")

    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that text from a task cannot imitate a log record.
        return "\n  ".join(map(printable, super().format(record).rstrip("\n").split("\n")))


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "task_name": getattr(record, "task_name", None),
            "task_id": getattr(record, "task_id", None),
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        elif isinstance(traceback := getattr(record, "traceback", None), str):
            fields["message"] = record.getMessage().removesuffix(f"\n{traceback}")
            fields["traceback"] = traceback
        return json.dumps(fields, default=str)


def set_up_logging(
    app: App, node: str, loglevel: str, logfile: str | None, log_format: str
) -> None:
    """Configure the root logger.

    The app's own handlers stay. If it has any, ours is added only for a log file or for JSON.
    """
    if celery := getattr(app, "celery", None):
        from celery_wire.compat.celery import logs

        logs.prepare(JsonFormatter() if log_format == "json" else None)
        path = str(expand_path(logfile, node)) if logfile else None
        no_color = click.get_current_context().obj.no_color
        return logs.set_up_for_beat(celery, loglevel, path, no_color)
    root = logging.getLogger()
    root.setLevel(loglevel.upper())
    # At debug level, py-amqp logs twice a second.
    logging.getLogger("amqp").setLevel(max(root.level, logging.INFO))
    if root.handlers and not logfile and log_format == "text":
        return None
    handlers: list[logging.Handler] = []
    stderr = sys.stderr

    def name_the_task(record: logging.LogRecord) -> bool:
        record.task_prefix = ""
        if (request := app.current_request) and request.id:
            record.task_name, record.task_id = request.task, request.id
            record.task_prefix = f"{request.task}[{request.id}]: "
        return True

    def attach() -> None:
        path = expand_path(logfile, node, app.process_index) if logfile else None
        handler = _file_handler(path) if path else StderrHandler(stderr)
        handler.setFormatter(JsonFormatter() if log_format == "json" else _TextFormatter())
        handler.addFilter(name_the_task)
        if handlers:
            root.removeHandler(handlers.pop())
        handlers.append(handler)
        root.addHandler(handler)

    attach()
    if logfile:
        app.on_process_start.functions.insert(0, attach)
    if log_format == "json":
        app.on_process_start.functions.insert(0, log_what_is_printed)


def _file_handler(path: Path) -> logging.Handler:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # It opens the file again once logrotate has moved it.
        return logging.handlers.WatchedFileHandler(path, encoding="utf-8")
    except OSError as error:
        raise ConfigurationError(f"cannot write the log file {path}: {error.strerror}") from None
