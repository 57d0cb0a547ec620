"""Celery's settings in our terms, and which of them we cannot honour."""

import re
from collections.abc import Iterator
from typing import Any

from celery import Task, signals
from celery.app.defaults import DEFAULTS

from celery_wire.compat.celery import broker_conf
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.encoding import COMPRESSIONS, SERIALIZER_NAMES, SERIALIZERS

# These mean the same to us.
_SAME = (
    "task_default_queue",
    "task_time_limit",
    "task_soft_time_limit",
    "task_ignore_result",
    "task_protocol",
    "worker_concurrency",
    "worker_max_tasks_per_child",
    "worker_max_memory_per_child",
    "worker_send_task_events",
    "worker_pool_restarts",
)
_TRANSLATED = (
    "broker_url",
    "broker_read_url",
    "broker_write_url",
    "broker_use_ssl",
    "broker_transport_options",
    "broker_heartbeat",
    "broker_connection_timeout",
    "broker_native_delayed_delivery_queue_type",
    "worker_pool",
    "worker_disable_prefetch",
    "worker_disable_rate_limits",
    # We always do this.
    "worker_deduplicate_successful_tasks",
)
# Honoured, unless they are off or zero.
_ONLY_IF_ON = (
    "broker_connection_retry",
    "broker_connection_retry_on_startup",
    "worker_prefetch_multiplier",
)
# What concerns a worker. All else is read by Celery's tracer, producer, backend or beat.
_OF_THE_WORKER = re.compile(r"(worker|control|event|broker)_|task_retry_on_worker_lost")
_OF_THE_PRODUCER = ("broker_pool_limit", "broker_pool_acquire_timeout")
_UNSAFE = {
    "task_acks_on_failure_or_timeout": "failed tasks would be acknowledged, not rejected",
    "task_acks_on_failure": "failed tasks would be acknowledged, not rejected",
    "task_acks_on_timeout": "timed-out tasks would be acknowledged, not put back",
}
_UNSENT_SIGNALS = (
    "task_received",
    "task_unknown",
    "task_rejected",
    "heartbeat_sent",
    "worker_before_create_process",
    "worker_shutting_down",
)
_ACKS_OPTIONS = ("acks_on_failure_or_timeout", "acks_on_failure", "acks_on_timeout")


def translate(celery: Any) -> dict[str, Any]:
    conf = celery.conf
    settings = {name: conf[name] for name in _SAME if conf[name]}
    settings |= broker_conf.translate(celery)
    settings |= {
        "accept_content": [name for name in conf.accept_content if _is_ours(name)],
        "task_acks_late": bool(conf.task_acks_late),
        "timezone": str(conf.timezone or "UTC"),
    }
    if _is_ours(conf.task_serializer):
        settings["task_serializer"] = conf.task_serializer
    if conf.worker_pool in ("threads", "solo", "gevent"):
        settings["worker_pool"] = conf.worker_pool
    if conf.worker_disable_prefetch:
        settings["worker_prefetch_multiplier"] = 1
    elif _is_changed(conf, "worker_prefetch_multiplier") and conf.worker_prefetch_multiplier:
        settings["worker_prefetch_multiplier"] = conf.worker_prefetch_multiplier
    return settings


def snapshot(celery: Any) -> dict[str, Any]:
    """What a worker reads once, to tell whether it has changed since."""
    return translate(celery) | {
        "task_default_rate_limit": celery.conf.task_default_rate_limit,
        "task_queues": list(celery.amqp.queues.consume_from),
    }


def refuse_unsafe(celery: Any) -> None:
    if unsafe := list(unsafe_settings(celery)):
        raise ConfigurationError(f"this Celery app cannot be run safely. {'; '.join(unsafe)}")


def unsafe_settings(celery: Any) -> Iterator[str]:
    """Each with the reason why we will not start."""
    conf = celery.conf
    for name, reason in _UNSAFE.items():
        if _is_changed(conf, name) and not (name.startswith("task_acks") and conf[name]):
            yield f"{name}: {reason}"
    serializers = {"task_serializer": [conf.task_serializer], "accept_content": conf.accept_content}
    compressions = {"task_compression": conf.task_compression}
    for name, task in celery.tasks.items():
        if task.serializer != conf.task_serializer:
            serializers[f"the serializer of {name}"] = [task.serializer]
        compressions[f"the compression of {name}"] = getattr(task, "compression", None)
        if task.Strategy != Task.Strategy:
            yield f"the Strategy of {name}: it takes messages in its own way, which we would skip"
        for option in _ACKS_OPTIONS if task.acks_late else ():
            if getattr(task, option) is False:
                yield f"{option} of {name}: {_UNSAFE[f'task_{option}']}"
                break
    for setting, names in serializers.items():
        for name in filter(lambda name: not _is_ours(name), names):
            yield f"{setting}: we read only json and msgpack, so tasks in {name} would not run"
    for setting, name in compressions.items():
        if name and name not in COMPRESSIONS:
            yield f"{setting}: we cannot read {name}"
    yield from broker_conf.refusals(celery)
    if conf.worker_pool not in ("prefork", "processes", "threads", "solo", "gevent"):
        yield "worker_pool: we have prefork, threads, solo and gevent"


def ignored_settings(celery: Any) -> Iterator[str]:
    conf = celery.conf
    honoured = {*_SAME, *_TRANSLATED, *_OF_THE_PRODUCER, *_UNSAFE, *broker_conf.SETTINGS}
    honoured |= {name for name in _ONLY_IF_ON if conf[name]}
    for name in DEFAULTS:
        if _OF_THE_WORKER.match(name) and name not in honoured and _is_changed(conf, name):
            yield name
    yield from broker_conf.ignored_options(celery)
    for name in _UNSENT_SIGNALS:
        if getattr(signals, name).receivers:
            yield f"the signal {name}"
    for name, task in celery.tasks.items():
        if task.Request != Task.Request:
            yield f"the Request class of {name}"
    if any(celery.steps.values()):
        yield "the app's bootsteps"


def _is_changed(conf: Any, name: str) -> bool:
    return name in DEFAULTS and conf.get(name) != DEFAULTS[name]


def _is_ours(serializer: str) -> bool:
    return serializer in SERIALIZERS or serializer in SERIALIZER_NAMES
