"""A Celery app's settings for its broker, in our terms."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from celery.app.defaults import DEFAULTS

from celery_wire.compat.celery.broker_urls import connection_of, transport_of, url_of
from celery_wire.compat.celery.support import WORKS, Support, differs, no_effect
from celery_wire.compat.celery.transport_options import support_of
from celery_wire.errors import ConfigurationError

_CONTROL_QUEUE = no_effect("a worker's control queue is exclusive, and ends with its connection")
_EVENT_QUEUE = no_effect("it is for the queue of a monitor, and a worker has none")

# `refusals` and `ignored_options` name the values for which one that works does not.
SETTINGS: dict[str, Support] = {
    **dict.fromkeys(
        (
            "broker_url",
            "broker_read_url",
            "broker_write_url",
            "broker_transport",
            "broker_transport_options",
            "broker_host",
            "broker_port",
            "broker_user",
            "broker_password",
            "broker_vhost",
            "broker_use_ssl",
            "broker_login_method",
            "broker_heartbeat",
            "broker_failover_strategy",
            "broker_connection_timeout",
            "broker_connection_retry",
            "broker_connection_retry_on_startup",
            "broker_connection_max_retries",
            "broker_native_delayed_delivery_queue_type",
            "broker_pool_limit",
            "broker_pool_acquire_timeout",
            "control_exchange",
            "event_exchange",
            "worker_direct",
        ),
        WORKS,
    ),
    "broker_heartbeat_checkrate": no_effect("a worker checks twice in each heartbeat interval"),
    "broker_channel_error_retry": no_effect("a worker always reconnects after a channel's error"),
    "control_queue_ttl": _CONTROL_QUEUE,
    "control_queue_expires": _CONTROL_QUEUE,
    "control_queue_exclusive": _CONTROL_QUEUE,
    "control_queue_durable": differs(
        "of the commands that are sent while a worker is disconnected, only revokes reach it"
    ),
    "event_queue_ttl": _EVENT_QUEUE,
    "event_queue_expires": _EVENT_QUEUE,
    "event_queue_prefix": _EVENT_QUEUE,
    "event_queue_exclusive": _EVENT_QUEUE,
    "event_queue_durable": _EVENT_QUEUE,
    "event_serializer": differs("a worker's events are JSON, which Celery's monitors also accept"),
}

# kombu's transport options, with our settings that mean the same.
_REDIS_OPTIONS = {
    "global_keyprefix": "broker_key_prefix",
    "visibility_timeout": "visibility_timeout",
    "sep": "redis_separator",
    "unacked_key": "redis_unacked_key",
    "unacked_index_key": "redis_unacked_index_key",
}
_QUEUE_ORDERS = ("round_robin", "priority", "sorted")
_TIMEOUTS = (
    "socket_timeout",
    "socket_connect_timeout",
    "connect_timeout",
    "read_timeout",
    "write_timeout",
)
# A shorter timeout would make a busy broker look lost.
_SHORTEST_TIMEOUT = 5
_FOR_EVER = 2**31


def translate(celery: Any) -> dict[str, Any]:
    conf = celery.conf
    options = conf.broker_transport_options or {}
    timeouts = [conf.broker_connection_timeout, *map(options.get, _TIMEOUTS), _SHORTEST_TIMEOUT]
    read_url, write_url = _url(celery, conf.broker_read_url), _url(celery, conf.broker_write_url)
    settings = {
        "broker_url": read_url,
        "broker_write_url": None if write_url == read_url else write_url,
        "broker_timeout": max(float(seconds or 0) for seconds in timeouts),
        "control_exchange": conf.control_exchange,
        "event_exchange": conf.event_exchange,
    }
    if not os.environ.get("CELERY_WIRE_BROKER_STARTUP_TIMEOUT"):
        settings["broker_startup_timeout"] = _startup_timeout(conf)
    return settings | _redis_layout(options)


def refusals(celery: Any) -> Iterator[str]:
    """Each setting with the reason why we will not start."""
    conf = celery.conf
    try:
        reader = connection_of(celery, conf.broker_read_url)
        writer = connection_of(celery, conf.broker_write_url)
        url_of(reader), url_of(writer)
    except ConfigurationError as error:
        yield str(error)
        return
    is_amqp = transport_of(reader) == "amqp"
    if is_amqp != (transport_of(writer) == "amqp"):
        yield "broker_write_url: it must be the same kind of broker as broker_read_url"
    yield from _options_that("refused", celery)
    for name, queue in celery.amqp.queues.consume_from.items():
        if not name:
            yield "task_queues: a queue needs a name, as we let no broker choose one"
        exchanges = filter(None, (each.exchange for each in (queue, *queue.bindings)))
        for kind in {each.type for each in exchanges} - {"direct", "topic", "fanout"}:
            if not is_amqp:
                yield f"task_queues: {name!r} is bound to a {kind} exchange, and Redis has none"


def ignored_options(celery: Any) -> Iterator[str]:
    """Each value with what differs from Celery's worker."""
    conf = celery.conf
    yield from _options_that("differs", celery)
    order = (conf.broker_transport_options or {}).get("queue_order_strategy")
    if order and order not in _QUEUE_ORDERS:
        yield "broker_transport_options['queue_order_strategy']: queues take turns"
    if conf.broker_failover_strategy not in (None, "round-robin"):
        yield "broker_failover_strategy: a worker tries the URLs in their order"
    never_gives_up = "once it has connected, a worker reconnects for as long as it takes"
    retries = "broker_connection_max_retries"
    if not conf.broker_connection_retry:
        yield f"broker_connection_retry: {never_gives_up}"
    elif conf[retries] not in (None, DEFAULTS[retries]):
        yield f"{retries}: {never_gives_up}"
    for name, queue in celery.amqp.queues.consume_from.items():
        if queue.no_ack:
            yield f"no_ack of the queue {name!r}: its tasks are acknowledged like any others"
        if queue.on_declared:
            yield f"on_declared of the queue {name!r}: a worker's own declaration does not call it"


def _url(celery: Any, given: Any) -> str:
    with suppress(ConfigurationError):
        return url_of(connection_of(celery, given))
    # A worker stops at `refusals`. Any other command takes the URL as one of ours, or says why not.
    return given if isinstance(given, str) else ";".join(given or ())


def _redis_layout(options: dict[str, Any]) -> dict[str, Any]:
    layout = {ours: options[name] for name, ours in _REDIS_OPTIONS.items() if options.get(name)}
    if "priority_steps" in options:
        layout["redis_priority_steps"] = list(options["priority_steps"])
    if options.get("queue_order_strategy") in _QUEUE_ORDERS:
        layout["redis_queue_order"] = options["queue_order_strategy"]
    if isinstance(prefix := options.get("fanout_prefix", True) or "", str):
        layout["redis_fanout_prefix"] = prefix
    return layout | {"redis_fanout_patterns": bool(options.get("fanout_patterns", True))}


def _startup_timeout(conf: Any) -> float:
    """About as long as Celery's worker tries. It pauses 2 s longer each time, up to 32 s."""
    on_startup = conf.broker_connection_retry_on_startup
    is_on = conf.broker_connection_retry if on_startup is None else on_startup
    if (retries := conf.broker_connection_max_retries if is_on else 0) is None:
        return _FOR_EVER
    growing = min(retries, 16)
    return float(min(max(growing * (growing + 1) + 32 * (retries - growing), 0.001), _FOR_EVER))


def _options_that(level: str, celery: Any) -> Iterator[str]:
    with suppress(ConfigurationError):
        transport = transport_of(connection_of(celery, celery.conf.broker_read_url))
        for option, value in (celery.conf.broker_transport_options or {}).items():
            if (support := support_of(transport, option, value)).level == level:
                yield f"broker_transport_options[{option!r}]: {support.note}"
