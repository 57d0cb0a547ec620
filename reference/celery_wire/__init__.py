"""The reference producer and worker of Celery's protocol."""

import sys
from typing import TYPE_CHECKING

from celery_wire.client.app import App
from celery_wire.client.canvas import Signature, chain, chord, group
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult, GroupResult, allow_join_result
from celery_wire.client.shared import shared_task
from celery_wire.client.task import Task
from celery_wire.client.worker_context import WorkerContext
from celery_wire.errors import (
    ArgumentError,
    BackendUnavailable,
    BrokerUnavailable,
    CeleryWireError,
    ChordError,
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
from celery_wire.left_out import EXPORTS, ModuleAdvice
from celery_wire.protocol.routing import Binding, Exchange, Queue
from celery_wire.protocol.schedules import crontab

__version__ = "0.1.0"

__all__ = [
    "App",
    "ArgumentError",
    "AsyncResult",
    "BackendUnavailable",
    "Binding",
    "BrokerUnavailable",
    "CeleryWireError",
    "ChordError",
    "ConfigurationError",
    "ContentDisallowed",
    "DecodeError",
    "EncodeError",
    "Exchange",
    "GroupResult",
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
    "Signature",
    "SoftTimeLimitExceeded",
    "Task",
    "TaskRevokedError",
    "TimeLimitExceeded",
    "WorkerContext",
    "WorkerLostError",
    "allow_join_result",
    "chain",
    "chord",
    "crontab",
    "group",
    "shared_task",
]

sys.meta_path.append(ModuleAdvice)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # `from celery_wire import name` would drop the text of an AttributeError.
        if name in EXPORTS:
            raise ImportError(f"celery_wire has no {name}: {EXPORTS[name]}")
        raise AttributeError(f"module 'celery_wire' has no attribute {name!r}")
