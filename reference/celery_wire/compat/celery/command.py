"""Celery's own `worker` command, with our worker started in place of Celery's."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import celery.apps.worker
import celery.bin.worker
from celery.bin.base import CLIContext
from celery.concurrency import base, solo
from celery.worker import WorkController
from msgspec import Struct

from celery_wire.compat.celery import logs
from celery_wire.compat.celery.startup import start
from celery_wire.worker.processes import command_line


class OwnOptions(Struct, frozen=True):
    """What our command line adds to Celery's."""

    # Gets the path and the node's name.
    holding_pidfile: Callable[[str | None, str], AbstractContextManager[None]]
    # Gets the node's name.
    settings: Callable[[str], dict[str, Any]] = lambda _: {}
    log_formatter: logging.Formatter | None = None


def replace_celerys_worker(own: OwnOptions) -> None:
    """From now on, any Celery worker that this process starts is ours."""
    logs.prepare(own.log_formatter)
    begin = partial(start, pidfile=own.holding_pidfile, settings=own.settings)
    has_banner = own.log_formatter is None
    celery.apps.worker.Worker.start = lambda worker: begin(worker, banner=has_banner)
    WorkController.start = _with_warning(WorkController.start)
    celery.bin.worker.detach = lambda *_, executable=None, **__: command_line.detach(executable)
    # It would send `worker_process_init` here. That is for the process that runs the tasks.
    solo.TaskPool.__init__ = base.BasePool.__init__


def _with_warning(start: Callable[[Any], None]) -> Callable[[Any], None]:
    """A bare controller is for embedding in a thread, where our worker cannot run."""

    def start_theirs(controller: Any) -> None:
        print(
            "Warning: this program starts a WorkController, so Celery's own worker runs. "
            "For ours, start app.Worker or call app.worker_main",
            file=sys.__stderr__,
        )
        start(controller)

    return start_theirs


def run_worker_command(app: Any, words: Sequence[str], no_color: bool, quiet: bool) -> int:
    """`words` follow the word `worker`. Returns the exit status."""
    command = celery.bin.worker.worker
    for kind in ("worker", "preload"):
        command.params.extend(app.user_options.get(kind, ()))
    app.set_current()
    app.set_default()
    context = CLIContext(app=app, no_color=no_color, workdir=None, quiet=quiet)
    how = {"obj": context, "auto_envvar_prefix": "CELERY_WORKER", "standalone_mode": False}
    return int(command.main(list(words), "celery-wire worker", **how) or 0)
