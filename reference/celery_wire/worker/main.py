"""From an app and a few options to a running worker."""

import gc
import os
import re
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from celery_wire.beat.base import BeatOptions
from celery_wire.beat.main import beat_of
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.text import printable
from celery_wire.worker.core.autoscale import Autoscaler
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.processes.in_child import HANDLED_SIGNALS, rare_collections

if TYPE_CHECKING:
    from celery_wire.worker.runtime import TaskRuntime


def run_worker(
    app: App,
    concurrency: int | None = None,
    hostname: str | None = None,
    queues: Sequence[str] | None = None,
    autoscale: tuple[int, int] | None = None,
    beat: bool = False,
    banner: bool = True,
    runtime: "TaskRuntime | None" = None,
) -> bool:
    """Run tasks until a signal, in the main thread. True if SIGHUP asked for a restart."""
    app.import_tasks()
    if concurrency is not None and concurrency < 1:
        raise ConfigurationError(f"concurrency must be at least 1, not {concurrency}")
    concurrency = concurrency or app.conf.worker_concurrency or os.cpu_count() or 1
    kind = POOL_KINDS[app.conf.worker_pool]
    concurrency = min(concurrency, kind.most or concurrency)
    if autoscale and kind.most:
        raise ConfigurationError(f"the {kind.name} pool cannot be autoscaled")
    if kind.name == "gevent" and not _is_patched():
        raise ConfigurationError("the gevent pool needs patch_for_gevent(), or -P gevent, first")
    hooks = app.on_process_start, app.on_process_stop, app.before_task, app.after_task
    if kind.name == "gevent" and any(hook.has_async_function for hook in hooks):
        # The hooks' event loop would count as running in every greenlet.
        raise ConfigurationError("the gevent pool cannot call a hook that is `async def`")
    hostname = node_name(hostname or "celery", socket.gethostname())
    # Only now, since these import asyncio, and with it modules that gevent has to patch first.
    import asyncio

    from celery_wire.worker.app_process import Ending, SwappedWorker
    from celery_wire.worker.lifecycle import Worker
    from celery_wire.worker.observers.log_handlers import handlers_in_thread
    from celery_wire.worker.processes.event_loop import ForkableLoop
    from celery_wire.worker.runtime import NativeRuntime

    runtime = runtime or NativeRuntime(app)
    consumed = [app.router.queue(name) for name in consumed_queues(app, queues)]
    autoscaler = Autoscaler(*autoscale) if autoscale else None
    scheduler = beat_of(app, BeatOptions(is_embedded=True)) if beat else None
    text = _banner(app, hostname, consumed, autoscaler.maximum if autoscaler else concurrency)
    if banner:
        print(text, file=sys.__stderr__, flush=True)
    for line in runtime.options.differences:
        print(printable(f"  differs from Celery: {line}"), file=sys.__stderr__, flush=True)

    def make_worker() -> Worker:
        return Worker(app, runtime, hostname, concurrency, consumed, autoscaler, scheduler)

    async def work() -> Worker:
        await (worker := make_worker()).run()
        return worker

    ended: Worker | Ending
    if runtime.options.uses_app_process:
        with _state_restored(app):
            ended = SwappedWorker(app, runtime, hostname, make_worker).run()
    else:
        # Stop hooks run where the things that they stop were started.
        stops_here = not runtime.stops_in_service()
        with _state_restored(app), rare_collections():
            with handlers_in_thread(), asyncio.Runner(loop_factory=ForkableLoop) as runner:
                ended = runner.run(work())
            if stops_here:
                app.on_worker_stop.notify()
    if ended.exit_status:
        raise SystemExit(ended.exit_status)
    return ended.restart_wanted


@contextmanager
def _state_restored(app: App) -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in (*HANDLED_SIGNALS, signal.SIGCHLD)}
    # The collector would keep touching the app's objects, and so unshare them from the children.
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        app.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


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


def _banner(app: App, hostname: str, queues: Sequence[Queue], slots: int) -> str:
    rows = {
        "broker": app.broker.location,
        "results": app.backend.location if app.backend else "not stored",
        "queues": ", ".join(queue.name for queue in queues),
        "pool": f"{app.conf.worker_pool}, up to {slots} at a time",
        "events": "on" if app.conf.worker_send_task_events else "off (-E turns them on)",
        "tasks": f"{len(app.user_tasks)} registered",
    }
    lines = [f"celery-wire worker {hostname}", *(f"  {k:8} {v}" for k, v in rows.items())]
    return "\n".join(map(printable, lines))
