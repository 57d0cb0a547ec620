"""`celery-wire worker`, which runs a worker, and `health`, which checks one."""

import logging
import os
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

import click

from celery_wire.cli.app_options import split_names, with_users_app
from celery_wire.cli.logs import log_options, set_up_logging
from celery_wire.cli.pidfile import expand_path, holding_pidfile
from celery_wire.client.app import App
from celery_wire.worker import patch_for_gevent, run_worker
from celery_wire.worker.health import why_unhealthy
from celery_wire.worker.main import consumed_queues, node_name
from celery_wire.worker.pool.kinds import POOL_KINDS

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
)
_HEALTH_VARIABLE = "CELERY_WIRE_WORKER_HEALTH_FILE"
_POOL_VARIABLE = "CELERY_WIRE_WORKER_POOL"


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


def _choose_pool(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if (name or os.environ.get(_POOL_VARIABLE)) == "gevent":  # Before the app is imported.
        patch_for_gevent()
    return name


def _supervise(context: click.Context, _: click.Parameter, wanted: bool) -> None:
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


@click.command()
@click.option("-n", "--hostname", help="The node's name, such as w1@%h. [default: celery@%h]")
@click.option("-Q", "--queues", default="", help="Queues to consume, with commas between.")
@click.option("-X", "--exclude-queues", default="", help="Queues not to consume.")
@click.option(
    "-P", "--pool", "worker_pool", type=click.Choice(list(POOL_KINDS)), callback=_choose_pool
)
@_setting_options
@click.option("--autoscale", metavar="MAX,MIN", callback=_parse_range, help="In place of -c.")
@click.option("-B", "--beat", is_flag=True, help="Also send periodic tasks.")
@click.option("--purge", is_flag=True, help="First delete all tasks in its queues.")
@click.option("--pidfile", metavar="PATH")
@click.option(
    "--reload",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_supervise,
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
    """Run the app's tasks."""
    node = node_name(hostname or "celery", socket.gethostname())
    if health_file := settings["worker_health_file"] or app.conf.worker_health_file:
        settings["worker_health_file"] = str(expand_path(health_file, node))
    app.override(**{name: value for name, value in settings.items() if value})
    set_up_logging(app, node, loglevel, logfile, log_format)
    names = consumed_queues(app, split_names(queues), split_names(exclude_queues))
    with holding_pidfile(expand_path(pidfile, node) if pidfile else None):
        if purge:
            click.echo(f"Deleted {app.control.purge(names)} tasks.", err=True)
        restart = run_worker(app, None, hostname, names, autoscale, beat, log_format == "text")
    if restart:
        # What was purged at the start must not be purged again.
        words = [word for word in sys.orig_argv[1:] if word != "--purge"]
        logging.shutdown()
        os.execv(sys.executable, [sys.executable, *words])


@click.command()
@click.argument("health_file", type=click.Path(path_type=Path), envvar=_HEALTH_VARIABLE)
def health(health_file: Path) -> None:
    """Exit with status 0 only while the worker with this --health-file is consuming."""
    if cause := why_unhealthy(health_file):
        raise click.ClickException(cause)
    click.echo("consuming")
