"""`celery-wire worker` for a Celery app, whose options Celery's own command reads."""

import argparse
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import click

from celery_wire.cli.logs import JsonFormatter
from celery_wire.cli.pidfile import expand_path, holding_pidfile
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError
from celery_wire.settings import load_settings
from celery_wire.worker import patch_for_gevent

POOL_VARIABLE = "CELERY_WIRE_WORKER_POOL"


class _Parser(argparse.ArgumentParser):
    """Picks a few options out, and leaves all others as they were written."""

    def __init__(self, *options: Sequence[str]) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        for names in options:
            self.add_argument(*names)

    def error(self, message: str) -> NoReturn:
        raise click.UsageError(message)


def run_if_celery_app(context: click.Context, words: Sequence[str]) -> None:
    """Returns only if the app is not Celery's."""
    ours = ("-A", "--app"), ("-b", "--broker"), ("--result-backend",), ("--log-format",)
    parser = _Parser(*ours, ["--health-file"], ["--http"], ["--async-concurrency"])
    own, theirs = parser.parse_known_args(words)
    prepare_pool(theirs)
    given = context.obj.with_options(vars(own))
    app = given.find(needs_tasks=True)
    if app is None or isinstance(app, App):
        return
    if own.log_format not in (None, "text", "json"):
        raise click.UsageError("--log-format must be text or json")
    replace_celerys_worker(own.health_file, own.log_format == "json", own.http)
    from celery_wire.compat.celery.command import run_worker_command

    if concurrency := not app.conf.worker_concurrency and load_settings({}).worker_concurrency:
        app.conf.worker_concurrency = concurrency
    context.exit(run_worker_command(app, theirs, given.no_color, given.quiet))


def prepare_pool(words: Sequence[str]) -> None:
    """Call it before the app is imported."""
    if chosen_pool(_Parser(("-P", "--pool")).parse_known_args(words)[0].pool) == "gevent":
        patch_for_gevent()


def chosen_pool(given: str | None) -> str | None:
    """That of the option or of the environment. It raises for one that we do not have."""
    pool = given or os.environ.get("CELERY_WORKER_POOL") or os.environ.get(POOL_VARIABLE)
    if pool in ("eventlet", "custom"):
        raise ConfigurationError(f"the {pool} pool cannot be used: try gevent or threads")
    return pool


def replace_celerys_worker(
    health_file: str | None = None, logs_json: bool = False, http: str | None = None
) -> None:
    from celery_wire.compat.celery import command

    def pidfile(path: str | None, node: str) -> AbstractContextManager[None]:
        return holding_pidfile(expand_path(path, node) if path else None)

    def settings(node: str) -> dict[str, Any]:
        path = health_file or load_settings({}).worker_health_file
        given = {"worker_health_file": path and str(expand_path(path, node)), "worker_http": http}
        return {name: value for name, value in given.items() if value}

    formatter = JsonFormatter() if logs_json else None
    command.replace_celerys_worker(command.OwnOptions(pidfile, settings, formatter))
