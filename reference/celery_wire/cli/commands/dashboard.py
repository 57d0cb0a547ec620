"""`celery-wire dashboard`, which serves a live web page of queues, workers and tasks."""

import secrets
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlencode

import click

from celery_wire.beat.base import BeatOptions
from celery_wire.beat.main import beat_of
from celery_wire.cli.app_options import AppOptions, app_options, split_names
from celery_wire.dashboard.options import Options
from celery_wire.protocol.text import printable

_EXTRA = ("chartkick", "jinja2", "starlette", "uvicorn")
_SECONDS = click.FloatRange(0, 3600, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=5566, help="0 takes a free one.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option("-Q", "--queues", default="", help="Queues to show beside those that it finds.")
@click.option("--interval", type=_SECONDS, default=2.0, help="Seconds between polls of the broker.")
@click.option("-t", "--timeout", type=_SECONDS, default=1.0, help="For workers to answer.")
@click.option("-S", "--scheduler", metavar="CLASS", help="As given to a Celery app's beat.")
@click.option("-s", "--schedule", metavar="PATH", help="As given to a Celery app's beat.")
@app_options
def dashboard(
    host: str, port: int, queues: str, scheduler: str | None, schedule: str | None, **more: Any
) -> None:
    """Serve a live web page of queues, workers and tasks, and /metrics."""
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise click.ClickException(
            f"the dashboard needs {', '.join(missing)}: pip install 'celery-wire[dashboard]'"
        )
    from celery_wire.dashboard.server import Dashboard

    given: AppOptions = click.get_current_context().obj.with_options(more)
    has_app = given.find(needs_tasks=False) is not None
    with given.load(needs_tasks=has_app) as app:
        beat = beat_of(app, BeatOptions(scheduler, schedule)) if has_app else None
        token = app.conf.dashboard_token or secrets.token_urlsafe(24)
        server = Dashboard(app, beat, Options(token, host, port, split_names(queues), **more))
        link = f"{server.url}/?{urlencode({'token': token})}"
        # A token from a setting outlives this process, so it stays out of logs.
        if app.conf.dashboard_token and not sys.stdout.isatty():
            link = f"{server.url}/ (it asks for the setting dashboard_token)"
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            click.echo(printable(f"Dashboard: {link}"))
            server.run()
