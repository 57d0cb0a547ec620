"""Celery's settings in our terms, and which of them we cannot honour."""

import re
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from celery import Task, signals
from celery.app.defaults import DEFAULTS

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
    "beat_schedule",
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
# What concerns a worker or beat. All else is read by Celery's tracer, producer or backend.
_OF_THE_WORKER = re.compile(r"(worker|beat|control|event|broker)_|task_retry_on_worker_lost")
_OF_THE_PRODUCER = ("broker_pool_limit", "broker_pool_acquire_timeout")
_UNSAFE = {
    **{
        f"broker_{part}": f"give the {part} in the broker's URL"
        for part in ("transport", "host", "port", "user", "password", "vhost")
    },
    "broker_login_method": "we log in with the URL's user and password",
    "control_exchange": "revokes sent there would go unheard",
    "worker_direct": "tasks sent straight to this worker would never run",
    "task_acks_on_failure_or_timeout": "failed tasks would be acknowledged, not rejected",
    "task_acks_on_failure": "failed tasks would be acknowledged, not rejected",
    "task_acks_on_timeout": "timed-out tasks would be acknowledged, not put back",
}
_HONOURED_OPTIONS = (
    "global_keyprefix",
    "visibility_timeout",
    "master_name",
    "sentinel_kwargs",
    "confirm_publish",
)
# With other values, tasks would sit under keys that we never read.
_LAYOUT_OPTIONS = {
    "priority_steps": [0, 3, 6, 9],
    "sep": "\x06\x16",
    "unacked_key": "unacked",
    "unacked_index_key": "unacked_index",
    "fanout_prefix": True,
}
_UNSENT_SIGNALS = (
    "task_received",
    "task_unknown",
    "task_rejected",
    "heartbeat_sent",
    "worker_before_create_process",
    "worker_shutting_down",
    "beat_init",
)
_ACKS_OPTIONS = ("acks_on_failure_or_timeout", "acks_on_failure", "acks_on_timeout")


def translate(celery: Any) -> dict[str, Any]:
    conf = celery.conf
    options = conf.broker_transport_options or {}
    settings = {name: conf[name] for name in _SAME if conf[name]}
    settings |= {
        "broker_url": _broker_url(conf),
        "broker_key_prefix": options.get("global_keyprefix", ""),
        "broker_timeout": max(conf.broker_connection_timeout or 0, 5),
        "visibility_timeout": options.get("visibility_timeout", 3600),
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
    for option, value in (conf.broker_transport_options or {}).items():
        usual = _LAYOUT_OPTIONS.get(option, value)
        if (list(value) if option == "priority_steps" else value) != usual:
            yield f"broker_transport_options[{option!r}]: we would look under the wrong keys"
    for name, queue in celery.amqp.queues.items():
        if queue.exchange and queue.exchange.type == "fanout" and "amqp" not in _scheme(conf):
            yield f"task_queues: on Redis, a fanout exchange broadcasts past the queue {name!r}"
    if conf.broker_read_url != conf.broker_write_url:
        yield "broker_read_url: it differs from broker_write_url, and we use one broker"
    if conf.worker_pool not in ("prefork", "processes", "threads", "solo", "gevent"):
        yield "worker_pool: we have prefork, threads, solo and gevent"


def ignored_settings(celery: Any) -> Iterator[str]:
    conf = celery.conf
    honoured = {*_SAME, *_TRANSLATED, *_OF_THE_PRODUCER, *_UNSAFE}
    honoured |= {name for name in _ONLY_IF_ON if conf[name]}
    for name in DEFAULTS:
        if _OF_THE_WORKER.match(name) and name not in honoured and _is_changed(conf, name):
            yield name
    for option in conf.broker_transport_options or {}:
        if option not in _HONOURED_OPTIONS and option not in _LAYOUT_OPTIONS:
            yield f"broker_transport_options[{option!r}]"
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


def _scheme(conf: Any) -> str:
    return _broker_url(conf).partition(":")[0]


def _broker_url(conf: Any) -> str:
    given = conf.broker_read_url or "amqp://"
    urls = given.split(";") if isinstance(given, str) else list(given)
    query: dict[str, Any] = {}
    if tls := conf.broker_use_ssl:
        for name, value in tls.items() if isinstance(tls, dict) else ():
            if name.endswith("cert_reqs"):
                value = "none" if value in (ssl.CERT_NONE, "none", "CERT_NONE") else "required"
            if value and name != "server_hostname":
                query["ssl_" + name.removeprefix("ssl_")] = value
        urls = [re.sub(r"^(?:py)?(amqp|redis)://", r"\1s://", url) for url in urls]
    if master := (conf.broker_transport_options or {}).get("master_name"):
        query["master_name"] = master
    if urls[0].startswith("sentinel:"):
        own = (conf.broker_transport_options or {}).get("sentinel_kwargs") or {}
        # Under Celery, `broker_use_ssl` is for the master alone.
        query |= {"ssl": bool(tls), "sentinel_ssl": bool(own.get("ssl"))}
        for name, value in own.items():
            if name == "ssl_cert_reqs":
                value = "none" if value in (ssl.CERT_NONE, "none", "CERT_NONE") else "required"
            if value is not None and name.startswith(("username", "password", "ssl_")):
                query[f"sentinel_{name}"] = value
    if "amqp" in urls[0].partition(":")[0]:
        # Celery's own, even by default. With a shorter one, RabbitMQ would redeliver at-most-once
        # tasks after a silence that Celery's worker outlasts.
        query["heartbeat"] = int(conf.broker_heartbeat or 0)
    return ";".join(
        f"{url}{'&' if '?' in url else '?'}{urlencode(query)}" if query else url for url in urls
    )
