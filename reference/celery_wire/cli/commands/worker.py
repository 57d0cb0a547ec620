"""`celery-wire worker` and `run`, which start a worker, and `health`, which checks one."""

import os
import re
import runpy
import shlex
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from celery_wire.cli.app_options import split_names, with_users_app
from celery_wire.cli.celery_worker import prepare_pool, replace_celerys_worker, run_if_celery_app
from celery_wire.cli.daemon import daemon_options
from celery_wire.cli.logs import log_options, set_up_logging
from celery_wire.cli.names import warn_of_mistyped_queues
from celery_wire.cli.pidfile import expand_path, holding_pidfile
from celery_wire.client.app import App
from celery_wire.worker import run_worker
from celery_wire.worker.health import why_unhealthy
from celery_wire.worker.main import consumed_queues, node_name
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.processes import command_line

_COUNT = click.IntRange(min=1)
_SECONDS = click.FloatRange(0, min_open=True)
# Each of these flags sets the setting that its parameter is named after.
_SETTINGS = (
    click.option("-c", "--concurrency", "worker_concurrency", type=_COUNT, help="[default: CPUs]"),
    click.option("-E", "--task-events", "--events", "worker_send_task_events", is_flag=True),
    click.option("--async-concurrency", "worker_async_concurrency", type=_COUNT),
    click.option("--prefetch-multiplier", "worker_prefetch_multiplier", type=_COUNT),
    click.option("--max-tasks-per-child", "worker_max_tasks_per_child", type=_COUNT),
    click.option(
        "--max-memory-per-child", "worker_max_memory_per_child", type=_COUNT, metavar="KIB"
    ),
    click.option("--time-limit", "task_time_limit", type=_SECONDS, metavar="SECONDS"),
    click.option("--soft-time-limit", "task_soft_time_limit", type=_SECONDS, metavar="SECONDS"),
    click.option("--health-file", "worker_health_file", metavar="PATH", help="See `health`."),
    click.option(
        "--http", "worker_http", metavar="HOST:PORT", help="Serve /live, /ready and /metrics."
    ),
)
_HEALTH_VARIABLE = "CELERY_WIRE_WORKER_HEALTH_FILE"


class _WorkerCommand(click.Command):
    """Its options are those for a native app. A Celery app takes all of Celery's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {"-h", "--help"}.isdisjoint(args):
            _supervise(ctx, "--reload" in args)
            run_if_celery_app(ctx, args)
        return super().parse_args(ctx, args)


def _setting_options(command: Any) -> Any:
    for option in reversed(_SETTINGS):
        command = option(command)
    return command


def _parse_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    maximum, _comma, minimum = text.partition(",")
    try:
        return int(maximum), int(minimum or 0)
    except ValueError:
        raise click.BadParameter("give two whole numbers, as in 10,2") from None


def _supervise(context: click.Context, wanted: bool) -> None:
    """For --reload: run this command in a child process, and restart it when a file changes."""
    if wanted:
        import watchfiles

        words = [sys.executable, *(word for word in sys.orig_argv[1:] if word != "--reload")]
        watchfiles.run_process(
            ".",
            target=shlex.join(words),
            target_type="command",
            watch_filter=watchfiles.PythonFilter(),
            callback=lambda _: click.echo("A file has changed: restarting", err=True),
        )
        context.exit()


@click.command(cls=_WorkerCommand)
@daemon_options
@click.option("-n", "--hostname", help="The node's name, such as w1@%h. [default: celery@%h]")
@click.option("-Q", "--queues", default="", help="Queues to consume, with commas between.")
@click.option("-X", "--exclude-queues", default="", help="Queues not to consume.")
@click.option("-P", "--pool", "worker_pool", type=click.Choice(list(POOL_KINDS)))
@_setting_options
@click.option("--autoscale", metavar="MAX,MIN", callback=_parse_range, help="In place of -c.")
@click.option("-B", "--beat", is_flag=True, help="Also send periodic tasks.")
@click.option("--purge", is_flag=True, help="First delete all tasks in its queues.")
@click.option("--pidfile", metavar="PATH")
@click.option(
    "--reload",
    is_flag=True,
    expose_value=False,
    help="Restart when a Python file changes.",
)
@log_options
@with_users_app
def worker(
    app: App,
    hostname: str | None,
    queues: str,
    exclude_queues: str,
    autoscale: tuple[int, int] | None,
    beat: bool,
    purge: bool,
    pidfile: str | None,
    loglevel: str,
    logfile: str | None,
    log_format: str,
    **settings: Any,
) -> None:
    """Run the app's tasks. A Celery app also takes every option of `celery worker`."""
    node = node_name(hostname or "celery", socket.gethostname())
    if health_file := settings["worker_health_file"] or app.conf.worker_health_file:
        settings["worker_health_file"] = str(expand_path(health_file, node))
    app.override(**{name: value for name, value in settings.items() if value})
    set_up_logging(app, node, loglevel, logfile, log_format)
    has_banner = log_format == "text" and not click.get_current_context().obj.quiet
    names = consumed_queues(app, split_names(queues), split_names(exclude_queues))
    warn_of_mistyped_queues(app, names)
    with holding_pidfile(expand_path(pidfile, node) if pidfile else None):
        if purge:
            click.echo(f"Deleted {app.control.purge(names)} tasks.", err=True)
        restart = run_worker(app, None, hostname, names, autoscale, beat, has_banner)
    if restart:
        command_line.restart()


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("program")
@click.argument("words", metavar="[ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
def run(program: str, words: Sequence[str]) -> None:
    """Run a Python program that starts a Celery worker itself, with our worker in its place.

    PROGRAM is an installed command, as in `celery-wire run airflow celery worker`, or `python`
    with a script or with -m. It runs in this Python.
    """
    if re.fullmatch(r"python[\d.]*", os.path.basename(program)) and words:
        program, *words = words
    if program == "-m" and words:
        prepare_pool(words)
        replace_celerys_worker()
        sys.argv, sys.path[0] = list(words), os.getcwd()
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        return
    path = program if os.path.isfile(program) else shutil.which(program)
    if not path:
        raise click.UsageError(f"there is no program {program!r}")
    with open(path, "rb") as file:
        if not (path.endswith(".py") or b"python" in file.read(256)):
            raise click.UsageError(f"{path} is no Python script: name the script that it runs")
    prepare_pool(words)
    replace_celerys_worker()
    sys.argv, sys.path[0] = [path, *words], os.path.dirname(os.path.abspath(path))
    runpy.run_path(path, run_name="__main__")


@click.command()
@click.argument("health_file", type=click.Path(path_type=Path), envvar=_HEALTH_VARIABLE)
def health(health_file: Path) -> None:
    """Exit with status 0 only while the worker with this --health-file is ready for tasks."""
    if cause := why_unhealthy(health_file):
        raise click.ClickException(cause)
    click.echo("consuming")
