"""The reference producer and worker of Celery's protocol."""

from celery_wire.client.app import App
from celery_wire.client.custom_commands import WorkerContext
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.client.task import Task
from celery_wire.errors import (
    BackendUnavailable,
    BrokerUnavailable,
    CeleryWireError,
    ConfigurationError,
    ContentDisallowed,
    DecodeError,
    EncodeError,
    Ignore,
    InvalidTaskError,
    MaxRetriesExceededError,
    NotRegistered,
    Reject,
    RemoteError,
    Retry,
    SendRefused,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery_wire.protocol.routing import Exchange, Queue

__all__ = [
    "App",
    "AsyncResult",
    "BackendUnavailable",
    "BrokerUnavailable",
    "CeleryWireError",
    "ConfigurationError",
    "ContentDisallowed",
    "DecodeError",
    "EncodeError",
    "Exchange",
    "Ignore",
    "InvalidTaskError",
    "MaxRetriesExceededError",
    "NotRegistered",
    "Queue",
    "Reject",
    "RemoteError",
    "Request",
    "Retry",
    "SendRefused",
    "SoftTimeLimitExceeded",
    "Task",
    "TaskRevokedError",
    "TimeLimitExceeded",
    "WorkerContext",
    "WorkerLostError",
]
