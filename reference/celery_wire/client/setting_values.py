"""The settings as keyword arguments, for type checkers. `Settings` checks them at run time."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from celery_wire.protocol.routing import Queue


class SettingValues(TypedDict, total=False):
    """What `App` and `App.configure` accept."""

    include: Sequence[str]

    broker_url: str | None
    broker_write_url: str | None
    broker_key_prefix: str
    broker_timeout: float | timedelta
    broker_startup_timeout: float | timedelta
    visibility_timeout: float | timedelta
    control_exchange: str
    event_exchange: str

    redis_priority_steps: Sequence[int]
    redis_separator: str
    redis_queue_order: Literal["round_robin", "priority", "sorted"]
    redis_unacked_key: str
    redis_unacked_index_key: str
    redis_fanout_prefix: str
    redis_fanout_patterns: bool

    result_backend: str | None
    result_key_prefix: str
    result_expires: int | timedelta | None
    result_serializer: str

    accept_content: Sequence[str]
    max_body_size: int
    max_body_depth: int

    task_protocol: Literal[1, 2]
    task_serializer: str
    task_compression: str | None
    task_default_queue: str
    task_queues: Sequence[Queue]
    task_routes: Mapping[str, str | Mapping[str, Any]]
    task_acks_late: bool
    task_ignore_result: bool
    task_track_started: bool
    task_time_limit: float | timedelta | None
    task_soft_time_limit: float | timedelta | None
    task_max_attempts: int
    task_send_sent_event: bool
    task_keep_failed: bool

    failed_max_age: float | timedelta
    failed_max_count: int
    failed_max_bytes: int

    beat_schedule: Mapping[str, Mapping[str, Any]]
    timezone: str

    dashboard_token: str | None

    worker_pool: Literal["prefork", "threads", "solo", "gevent"]
    worker_async_concurrency: int
    worker_max_tasks_per_child: int | None
    worker_max_memory_per_child: int | None
    worker_health_file: str | None
    worker_http: str | None
    worker_concurrency: int | None
    worker_prefetch_multiplier: int | None
    worker_send_task_events: bool
    worker_pool_restarts: bool
