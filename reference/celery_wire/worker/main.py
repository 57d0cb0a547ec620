"""From an app and a few options to a running worker."""

import os
import re
import socket
import sys
from collections.abc import Sequence

from celery_wire.beat.scheduler import Beat
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.text import printable
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.loop import Worker
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.runtime import runtime_of


def run_worker(
    app: App,
    concurrency: int | None = None,
    hostname: str | None = None,
    queues: Sequence[str] | None = None,
    autoscale: tuple[int, int] | None = None,
    beat: bool = False,
    banner: bool = True,
) -> bool:
    """Run tasks until a signal, in the main thread. True if SIGHUP asked for a restart."""
    if concurrency is not None and concurrency < 1:
        raise ConfigurationError(f"concurrency must be at least 1, not {concurrency}")
    concurrency = concurrency or app.conf.worker_concurrency or os.cpu_count() or 1
    kind = POOL_KINDS[app.conf.worker_pool]
    concurrency = min(concurrency, kind.most or concurrency)
    if autoscale and kind.most:
        raise ConfigurationError(f"the {kind.name} pool cannot be autoscaled")
    if kind.name == "gevent" and not _is_patched():
        raise ConfigurationError("the gevent pool needs patch_for_gevent(), or -P gevent, first")
    hostname = node_name(hostname or "celery", socket.gethostname())
    runtime_of(app).prepare_worker(hostname)
    worker = Worker(
        app,
        hostname,
        concurrency,
        [app.router.queue(name) for name in consumed_queues(app, queues)],
        Autoscaler(*autoscale) if autoscale else None,
        Beat(app) if beat else None,
    )
    if banner:
        print(_banner(worker), file=sys.stderr, flush=True)
    worker.run()
    return worker.restart_wanted


def consumed_queues(
    app: App, named: Sequence[str] | None, excluded: Sequence[str] = ()
) -> list[str]:
    names = named or list(app.router.queues) or [app.conf.task_default_queue]
    if not (names := [name for name in dict.fromkeys(names) if name not in excluded]):
        raise ConfigurationError("every queue is excluded, so there is nothing to consume")
    return names


def patch_for_gevent() -> None:
    """Call it before the app is imported."""
    try:
        from gevent import monkey
    except ModuleNotFoundError:
        raise ConfigurationError("the gevent pool needs the package gevent") from None
    # The worker forks, and watches its children, by itself.
    monkey.patch_all(os=False, signal=False, subprocess=False)


def _is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("socket"))


def node_name(template: str, host: str) -> str:
    """Fill in %h (the host), %n (its first label) and %d (its domain), as Celery does."""
    name, _, domain = host.partition(".")
    parts = {"h": host, "n": name, "d": domain, "i": "0", "I": "", "%": "%"}
    filled = re.sub(r"%([hndiI%])", lambda match: parts[match[1]], template)
    if "@" not in filled:
        return f"celery@{host if filled == 'celery' else filled}"
    node, _, place = filled.partition("@")
    return f"{node or 'celery'}@{place or host}"


def _banner(worker: Worker) -> str:
    app = worker.app
    rows = {
        "broker": app.broker.location,
        "results": app.backend.location if app.backend else "not stored",
        "queues": ", ".join(queue.name for queue in worker.link.queues),
        "pool": f"{worker.pool.kind.name}, up to {worker.most_processes} at a time",
        "events": "on" if worker.emitter.task_events else "off (-E turns them on)",
        "tasks": f"{len(app.user_tasks)} registered",
    }
    lines = [f"celery-wire worker {worker.hostname}", *(f"  {k:8} {v}" for k, v in rows.items())]
    return "\n".join(map(printable, lines))
