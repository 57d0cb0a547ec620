"""From an app and a few options to a running worker."""

import os
import re
import socket
import sys
from collections.abc import Sequence
from typing import Any

from celery_wire.client.app import App
from celery_wire.client.task import Task
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.text import printable
from celery_wire.settings import Settings
from celery_wire.worker.job import Policy
from celery_wire.worker.loop import Worker


def run_worker(
    app: App,
    concurrency: int | None = None,
    hostname: str | None = None,
    queues: Sequence[str] | None = None,
) -> None:
    """Run tasks until SIGTERM or SIGINT. Call it from the main thread."""
    if concurrency is not None and concurrency < 1:
        raise ConfigurationError(f"concurrency must be at least 1, not {concurrency}")
    concurrency = concurrency or app.conf.worker_concurrency or os.cpu_count() or 1
    names = queues or list(app.router.queues) or [app.conf.task_default_queue]
    worker = Worker(
        app,
        node_name(hostname or "celery", socket.gethostname()),
        concurrency,
        [app.router.queue(name) for name in dict.fromkeys(names)],
        {name: _policy(task, app.conf) for name, task in app.tasks.items()},
    )
    print(_banner(worker), file=sys.stderr, flush=True)
    worker.run()


def node_name(template: str, host: str) -> str:
    """Fill in %h (the host), %n (its first label) and %d (its domain), as Celery does."""
    name, _, domain = host.partition(".")
    parts = {"h": host, "n": name, "d": domain, "%": "%"}
    filled = re.sub(r"%([hnd%])", lambda match: parts[match[1]], template)
    if "@" not in filled:
        return f"celery@{host if filled == 'celery' else filled}"
    node, _, place = filled.partition("@")
    return f"{node or 'celery'}@{place or host}"


def _policy(task: Task[..., Any], conf: Settings) -> Policy:
    options = task.options
    return Policy(
        acks_late=options.get("acks_late", conf.task_acks_late),
        ignore_result=task.ignore_result,
        track_started=options.get("track_started", conf.task_track_started),
        time_limit=options.get("time_limit") or conf.task_time_limit,
        soft_time_limit=options.get("soft_time_limit") or conf.task_soft_time_limit,
    )


def _banner(worker: Worker) -> str:
    app = worker.app
    rows = {
        "broker": app.broker.location,
        "results": app.backend.location if app.backend else "not stored",
        "queues": ", ".join(queue.name for queue in worker.link.queues),
        "pool": f"prefork, {worker.pool.size} at a time",
        "tasks": f"{len(app.tasks)} registered",
    }
    lines = [f"celery-wire worker {worker.hostname}", *(f"  {k:8} {v}" for k, v in rows.items())]
    return "\n".join(map(printable, lines))
