"""What an app uses of Celery that differs under our worker, or that we refuse.

The tables hold every item of Celery's own lists. `conf` has the one for settings.
"""

import inspect
import os
from collections.abc import Iterator
from typing import Any

from celery import Task, signals
from celery.app.defaults import DEFAULTS
from celery.worker.request import Request

from celery_wire.compat.celery import broker_conf, conf
from celery_wire.compat.celery.service import panel, requests
from celery_wire.compat.celery.support import WORKS, Support, differs, no_effect, refused
from celery_wire.compat.celery.tasks import acknowledges
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control import commands

_SIGNALS_THAT_WORK = """
    before_task_publish after_task_publish task_sent task_received task_prerun task_postrun
    task_success task_retry task_failure task_internal_error task_revoked task_rejected
    task_unknown import_modules user_preload_options celeryd_init celeryd_after_setup worker_init
    worker_before_create_process worker_process_init worker_process_shutdown worker_ready
    heartbeat_sent worker_shutting_down worker_shutdown setup_logging after_setup_logger
    after_setup_task_logger beat_init beat_embedded_init
"""
_EVENTLET = "started", "preshutdown", "postshutdown", "apply"
SIGNALS: dict[str, Support] = {
    **dict.fromkeys(_SIGNALS_THAT_WORK.split(), WORKS),
    **{f"eventlet_pool_{name}": no_effect("that pool is refused") for name in _EVENTLET},
}

_OLDER_NAMES = "dump_active", "dump_reserved", "dump_revoked", "dump_schedule"
COMMANDS: dict[str, Support] = {
    **dict.fromkeys([*commands.CONTROL, *commands.INSPECT, *panel.DELEGATED, *_OLDER_NAMES], WORKS),
    "election": no_effect("our workers do not gossip, so this is answered with an error"),
}

_OPTIONS_THAT_WORK = """
    --app --broker --result-backend --loader --config --workdir --no-color --quiet --version
    --skip-checks --hostname --detach --statedb --loglevel --prefetch-multiplier --concurrency
    --disable-prefetch --pool --task-events --time-limit --soft-time-limit --max-tasks-per-child
    --max-memory-per-child --purge --queues --exclude-queues --include --without-mingle
    --without-heartbeat --heartbeat-interval --autoscale --beat --schedule-filename --scheduler
    --logfile --pidfile --uid --gid --umask --executable
"""
OPTIONS: dict[str, Support] = {
    **dict.fromkeys(_OPTIONS_THAT_WORK.split(), WORKS),
    "--optimization": no_effect("a task is sent only to a process that is free"),
    "--without-gossip": no_effect("our workers do not gossip"),
    "--pool-start-method": conf.SETTINGS["worker_pool_start_method"],
}

_ATTRIBUTES_THAT_WORK = """
    Request abstract acks_late acks_on_failure acks_on_failure_or_timeout backend
    default_retry_delay expires from_config ignore_result max_retries name priority rate_limit
    request_stack resultrepr_maxsize send_events serializer soft_time_limit
    store_errors_even_if_ignored throws time_limit track_started trail typing
"""
_STARTS_AGAIN = "starts again in this worker, up to three times in all, and is then quarantined"
TASK_ATTRIBUTES: dict[str, Support] = {
    **dict.fromkeys(_ATTRIBUTES_THAT_WORK.split(), WORKS),
    "Strategy": refused("it takes messages in its own way, which we would skip"),
    "acks_on_timeout": differs(f"a task that passes its time limit {_STARTS_AGAIN}"),
    "reject_on_worker_lost": differs(f"a task that loses its process {_STARTS_AGAIN}"),
    "retry_on_worker_lost": differs(
        f"with `acks_late`, a task that loses its process {_STARTS_AGAIN}. Without, it fails"
    ),
}


def refuse_unsafe(celery: Any) -> None:
    if found := refusals(celery):
        raise ConfigurationError(f"this Celery app cannot be run safely. {'; '.join(found)}")


def refusals(celery: Any) -> list[str]:
    """Each names an item, and says why we will not start."""
    return [*_lines(celery, "refused"), *broker_conf.refusals(celery)]


def differences(celery: Any) -> list[str]:
    return [*_lines(celery, "differs"), *broker_conf.ignored_options(celery)]


def _lines(celery: Any, level: str) -> list[str]:
    return [f"{name}: {each.note}" for name, each in _in_use(celery) if each.level == level]


def _in_use(celery: Any) -> Iterator[tuple[str, Support]]:
    unknown = differs("this release of Celery has it, and we do not know it")
    for name in DEFAULTS:
        if conf.is_changed(celery.conf, name):
            yield name, conf.SETTINGS.get(name, unknown)
    if conf.pool_name(celery.conf.worker_pool) is None:
        yield "worker_pool", refused(conf.POOLS_NOTE)
    if celery.conf.worker_prefetch_multiplier == 0:
        yield "worker_prefetch_multiplier", differs("the worker holds a limited number of tasks")
    for name in all_signals():
        if getattr(signals, name).receivers:
            yield f"the signal {name}", SIGNALS.get(name, unknown)
    for name in sorted(set(panel.own_commands()) & COMMANDS.keys() - {*panel.DELEGATED}):
        yield f"the command {name}", differs("the app's own runs, and ours of that name does not")
    if os.environ.get("CELERY_RDBSIG"):
        yield "CELERY_RDBSIG", differs("no debugger opens on that signal")
    yield from _of_tasks(celery)


def all_signals() -> list[str]:
    return [name for name, value in vars(signals).items() if isinstance(value, signals.Signal)]


def _of_tasks(celery: Any) -> Iterator[tuple[str, Support]]:
    tasks = {name: task for name, task in celery.tasks.items() if not name.startswith("celery.")}
    users = {
        "Strategy": [name for name, task in tasks.items() if task.Strategy != Task.Strategy],
        "acks_on_timeout": [
            name
            for name, task in tasks.items()
            if task.acks_late and not acknowledges(task, "timeout")
        ],
        "reject_on_worker_lost": [
            name for name, task in tasks.items() if task.acks_late and task.reject_on_worker_lost
        ],
        "retry_on_worker_lost": [
            name for name, task in tasks.items() if getattr(task, "retry_on_worker_lost", False)
        ],
    }
    for attribute, names in users.items():
        if names:
            others = f" and {len(names) - 1} more" if names[1:] else ""
            yield f"{attribute} of {min(names)}{others}", TASK_ATTRIBUTES[attribute]
    for own in {requests.request_class(task) for task in tasks.values()}:
        if methods := _methods_not_called(own):
            yield f"the Request class {own.__name__}", differs(f"we never call {methods}")


def _methods_not_called(own: type) -> str:
    methods = inspect.getmembers(Request, inspect.isfunction)
    called = {*requests.HOOKS, "__init__", "__str__", "__repr__", "humaninfo"}
    return ", ".join(n for n, plain in methods if n not in called and getattr(own, n) is not plain)
