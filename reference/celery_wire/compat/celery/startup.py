"""From Celery's Worker, which its command has built, to our running worker.

Building it has imported the app's modules, chosen the queues, set up logging, sent the first
signals and made the bootsteps. So whatever those have changed is read only now.
"""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stderr, redirect_stdout
from typing import Any

import click
from celery import signals

from celery_wire.compat.celery import conf, features, logs
from celery_wire.compat.celery.app import CeleryApp
from celery_wire.compat.celery.runtime import CeleryRuntime
from celery_wire.errors import CeleryWireError, ConfigurationError
from celery_wire.protocol.events.messages import HEARTBEAT_INTERVAL
from celery_wire.protocol.text import printable
from celery_wire.worker.main import consumed_queues, run_worker
from celery_wire.worker.options import WorkerOptions
from celery_wire.worker.processes import command_line


def start(
    worker: Any,
    pidfile: Callable[[str | None, str], AbstractContextManager[None]],
    settings: Callable[[str], dict[str, Any]],
    banner: bool,
) -> None:
    """In place of `Worker.start`."""
    # Ours also purges parked tasks, and its pid file is one that `multi` can trust.
    path, purges, has_banner = worker.pidfile, worker.purge, banner and not worker.quiet
    worker.pidfile, worker.purge, worker.quiet = None, False, True
    worker.install_platform_tweaks = lambda _: None
    try:
        # Celery redirects both streams, and they are to be as they were afterwards.
        with (
            pidfile(path, worker.hostname),
            redirect_stdout(sys.stdout),
            redirect_stderr(sys.stderr),
        ):
            worker.on_start()
            logs.adopt_our_loggers()
            restart = _run(worker, settings(worker.hostname), purges, has_banner)
    except CeleryWireError as error:
        print(f"Error: {printable(str(error))}", file=sys.__stderr__)
        worker.exitcode = 1
    except SystemExit as asked:
        worker.exitcode = asked.code
    else:
        if restart:
            command_line.restart()


def _run(worker: Any, own_settings: dict[str, Any], purges: bool, has_banner: bool) -> bool:
    celery = worker.app
    celery.conf.update(
        beat_scheduler=worker.scheduler, beat_schedule_filename=worker.schedule_filename
    )
    celery.conf.worker_pool_start_method = getattr(worker, "pool_start_method", "fork")
    features.refuse_unsafe(celery)
    app = CeleryApp(celery, with_tasks=True)
    app.override(**_settings(worker, app) | own_settings)
    queues = consumed_queues(app, None)
    if not celery.amqp.queues.consume_from:
        raise ConfigurationError("every queue is excluded, so there is nothing to consume")
    if purges:
        print(f"Deleted {app.control.purge(queues)} tasks.", file=sys.__stderr__)
    options = _options(worker, app)
    autoscale = tuple(worker.autoscale) if worker.autoscale else None
    runtime = CeleryRuntime(worker, app, options)
    # Once is enough, as no code of the app runs afterwards in the process that forks.
    signals.worker_before_create_process.send(sender=worker.pool)
    has_beat = bool(worker.beat)
    return run_worker(app, None, worker.hostname, queues, autoscale, has_beat, has_banner, runtime)


def _settings(worker: Any, app: CeleryApp) -> dict[str, Any]:
    """The worker's attributes hold the command line's options, or else the app's settings."""
    pool = conf.pool_name(worker.pool_cls)
    if pool is None:
        raise ConfigurationError(f"the pool {worker.pool_cls!r} cannot be used: {conf.POOLS_NOTE}")
    pool = app.conf.worker_pool if pool == "prefork" else pool
    settings = {
        "worker_pool": pool,
        "worker_concurrency": worker.concurrency,
        "worker_send_task_events": worker.task_events,
        "task_time_limit": worker.time_limit,
        "task_soft_time_limit": worker.soft_time_limit,
    }
    if pool == "prefork":  # Celery's other pools have no process to replace.
        settings["worker_max_tasks_per_child"] = worker.max_tasks_per_child
        settings["worker_max_memory_per_child"] = worker.max_memory_per_child
    context = click.get_current_context(silent=True)
    source = context and context.get_parameter_source("prefetch_multiplier")
    is_given = source not in (None, click.core.ParameterSource.DEFAULT)
    if is_given and not worker.app.conf.get("worker_disable_prefetch"):
        settings["worker_prefetch_multiplier"] = worker.prefetch_multiplier
    return {name: value for name, value in settings.items() if value}


def _options(worker: Any, app: CeleryApp) -> WorkerOptions:
    settings, given = worker.app.conf, worker.options
    is_remapped = os.environ.get("REMAP_SIGTERM") == "SIGQUIT"
    return WorkerOptions(
        heartbeat_interval=float(given.get("heartbeat_interval") or HEARTBEAT_INTERVAL),
        sends_heartbeats=not given.get("without_heartbeat"),
        says_hello=not given.get("without_mingle"),
        takes_commands=bool(settings.worker_enable_remote_control),
        cold_signals=(signal.SIGQUIT, signal.SIGTERM) if is_remapped else (signal.SIGQUIT,),
        # Celery takes any number of TERMs, which wrappers such as `timeout` send twice.
        escalating_signals=(signal.SIGINT,),
        cold_shutdown_delay=settings.get("worker_soft_shutdown_timeout") or 0.0,
        # Celery lets the tasks of these pools finish.
        cold_shutdown_spares=app.conf.worker_pool in ("threads", "gevent"),
        uses_app_process=app.conf.worker_pool != "prefork",
        differences=tuple(features.differences(worker.app)),
    )
