"""Making a child of ours look like one of Celery's processes, and ending it as one."""

import atexit
import logging
import multiprocessing
import multiprocessing.util
import sys
from typing import Any

import billiard
from celery.concurrency import prefork


def drop_inherited_connections() -> None:
    """This is how Celery, kombu and the backends drop the connections of the parent."""
    multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
    billiard.util._run_after_forkers()


def become_pool_process(celery: Any, hostname: str, index: int) -> None:
    """`index` counts from 1, as `%i` does. billiard's counts from 0."""
    process = billiard.current_process()
    process.index = index - 1
    process.name = multiprocessing.current_process().name = f"ForkPoolWorker-{index}"
    # The child has its signal handlers already.
    prefork.WORKER_SIGRESET = prefork.WORKER_SIGIGNORE = set()
    # It sends `worker_process_init`. It is looked up now, since New Relic replaces it.
    prefork.process_initializer(celery, hostname)


def run_exit_handlers() -> None:
    """For a child that has run the app's code outside tasks, and so may hold unsent data."""
    for util in (
        multiprocessing.util,
        billiard.util,
    ):
        atexit.unregister(util._exit_function)  # type: ignore[union-attr, unused-ignore]
    atexit._run_exitfuncs()


def flush_telemetry() -> None:
    """A pool process runs no exit handlers, in which these libraries send what they still hold."""
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush()
    if tracing := sys.modules.get("opentelemetry.trace"):
        getattr(tracing.get_tracer_provider(), "force_flush", bool)()
    for handler in logging.getLogger().handlers:
        handler.flush()
