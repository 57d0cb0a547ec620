"""Each of Celery's settings: what becomes of it, and those that we read in our own terms."""

from typing import Any

from celery.app.defaults import DEFAULTS

from celery_wire.compat.celery import beat, broker_conf
from celery_wire.compat.celery.decoding import accepted_content_types
from celery_wire.compat.celery.support import WORKS, Support, differs, no_effect, refused
from celery_wire.protocol.encoding import SERIALIZER_NAMES

POOLS_NOTE = "we have the pools prefork, threads, solo and gevent"
_DEFAULT_MULTIPLIER = DEFAULTS["worker_prefetch_multiplier"]
_POOL_MODULES = {"prefork": "prefork", "thread": "threads", "solo": "solo", "gevent": "gevent"}
_POOL_NAMES = {name: name for name in _POOL_MODULES.values()} | {"processes": "prefork"}
# Celery's own code reads all that start so: its producer, its tracer or a result backend.
_READ_BY_CELERY = (
    *("result_", "security_", "arangodb_", "azureblockblob_", "cache_", "cassandra_", "gcs_"),
    *("cosmosdbsql_", "couchbase_", "database_", "elasticsearch_", "mongodb_", "redis_", "s3_"),
)
_THAT_WORK = """
    accept_content enable_utc imports include timezone

    task_acks_late task_allow_error_cb_on_chord_header task_always_eager task_annotations
    task_compression task_create_missing_queues task_create_missing_queue_exchange_type
    task_create_missing_queue_type task_default_delivery_mode task_default_exchange
    task_default_exchange_type task_default_priority task_default_queue task_default_queue_type
    task_default_rate_limit task_default_routing_key task_eager_propagates task_ignore_result
    task_inherit_parent_priority task_protocol task_publish_retry task_publish_retry_policy
    task_queue_max_priority task_queues task_remote_tracebacks task_repr_maxlevels task_routes
    task_send_sent_event task_serializer task_soft_time_limit task_store_eager_result
    task_store_errors_even_if_ignored task_time_limit task_track_started
    task_acks_on_failure task_acks_on_failure_or_timeout task_acks_on_timeout
    task_reject_on_worker_lost task_retry_on_worker_lost

    worker_concurrency worker_deduplicate_successful_tasks worker_disable_prefetch
    worker_disable_rate_limits worker_enable_remote_control worker_hijack_root_logger
    worker_log_color worker_log_datefmt worker_log_format worker_max_memory_per_child
    worker_max_tasks_per_child worker_pool worker_pool_restarts worker_prefetch_multiplier
    worker_redirect_stdouts worker_redirect_stdouts_level worker_send_task_events
    worker_soft_shutdown_timeout worker_state_db worker_task_log_datefmt worker_task_log_format
    worker_timer worker_timer_precision
"""
# Each applies only where the app has changed the setting. `features` looks at tasks' own options.
SETTINGS: dict[str, Support] = {
    **dict.fromkeys(_THAT_WORK.split(), WORKS),
    **{name: WORKS for name in DEFAULTS if name.startswith(_READ_BY_CELERY)},
    "worker_agent": refused("the agent would never be started"),
    "worker_autoscaler": differs("our own autoscaler is used, which follows the number of tasks"),
    "worker_cancel_long_running_tasks_on_connection_loss": differs(
        "tasks run on when the connection is lost, and their outcomes are stored"
    ),
    "worker_consumer": refused("that class would receive no message"),
    "worker_detect_quorum_queues": no_effect("we never use a global prefetch"),
    "worker_enable_prefetch_count_reduction": no_effect("running tasks always count towards it"),
    "worker_enable_soft_shutdown_on_idle": no_effect("an idle worker holds no ETA task"),
    "worker_eta_task_limit": no_effect("tasks wait for their ETA on the broker"),
    "worker_lost_wait": no_effect("we know at once that a process has died"),
    "worker_pool_putlocks": no_effect("a task is sent only to a process that is free"),
    "worker_pool_start_method": differs("pool processes are always forked"),
    "worker_proc_alive_timeout": no_effect("a process has 60 s to start, and longer after that"),
    **broker_conf.SETTINGS,
    **beat.SETTINGS,
}


def translate(celery: Any) -> dict[str, Any]:
    """`startup` adds those that Celery's command line can change."""
    conf = celery.conf
    accepted = [
        SERIALIZER_NAMES[t] for t in sorted(accepted_content_types(celery)) if t in SERIALIZER_NAMES
    ]
    # Celery does not check types, and apps often pass on text from the environment.
    settings: dict[str, Any] = {
        name: True for name in ("task_ignore_result", "worker_pool_restarts") if conf[name]
    }
    settings |= {"task_default_queue": conf.task_default_queue, "task_protocol": conf.task_protocol}
    settings |= broker_conf.translate(celery)
    settings |= {"accept_content": accepted, "timezone": str(conf.timezone or "UTC")}
    # For what our commands send.
    preferred = SERIALIZER_NAMES.get(conf.task_serializer, conf.task_serializer)
    settings["task_serializer"] = preferred if preferred in accepted else [*accepted, "json"][0]
    settings["task_acks_late"] = bool(conf.task_acks_late)
    if conf.get("worker_disable_prefetch"):
        settings["worker_prefetch_multiplier"] = 1
    elif (multiplier := int(conf.worker_prefetch_multiplier or 0)) not in (0, _DEFAULT_MULTIPLIER):
        settings["worker_prefetch_multiplier"] = multiplier
    return settings


def pool_name(pool: Any) -> str | None:
    """Ours for one of Celery's, which is given as a name or as a class."""
    if isinstance(pool, str) and ":" not in pool:
        return _POOL_NAMES.get(pool)
    module = pool.partition(":")[0] if isinstance(pool, str) else pool.__module__
    return _POOL_MODULES.get(module.removeprefix("celery.concurrency."))


def is_changed(conf: Any, name: str) -> bool:
    return name in DEFAULTS and conf.get(name) != DEFAULTS[name]
