"""The messages that follow one task of a Celery app, until the broker has them.

Celery sends a task's successors before it stores SUCCESS, and a chord's body before it deletes the
chord. Where the broker holds a message up, we save it in the result backend at that same point. So
whoever finds the SUCCESS later can tell what is still to be sent, and sends nothing else again.
"""

import datetime
import logging
import os
from collections import deque
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

import msgspec
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from msgspec import Struct, structs

from celery_wire.compat.celery.relay import RelayClient
from celery_wire.protocol import encoding
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.pool.child.base import time_limits_paused

logger = logging.getLogger(__name__)

# What a header can hold beside JSON's own types, on both brokers and in a saved message.
EXTRA_TYPES = (bytes, datetime.datetime, Decimal, UUID)
_RECORD_PREFIX = "celery-wire.unsent."
_RECORD_STATE = "UNSENT"

_current: ContextVar["Outbox | None"] = ContextVar("outbox", default=None)


class _Record(Struct):
    version: int
    sends: list[Send]


class Outbox:
    """Entered while a task runs, or while the service child stores its outcome."""

    def __init__(self, relay: RelayClient, backend: Any, task: TaskMessage) -> None:
        # In order. The task is not settled until the main process has published them.
        self.unsent: deque[Send] = deque()
        # Whether the task's process is about to report, so that waiting would gain nothing.
        self.is_ending = False
        # While it is a list, a retry of this task waits in it until `release`.
        self.held: list[Send] | None = None
        self._relay = relay
        self._backend = backend
        self._task = task
        self._pid = os.getpid()
        self._restored_ids: set[str | None] = set()
        self._is_saved = self._has_changed = self._has_restored = False

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._is_saved and not self.unsent:
                forget_saved(self._backend, self._task.id)
        except Exception as error:
            logger.warning("Task %s: its saved messages were not deleted: %r", self._task.id, error)
        finally:
            _current.reset(self._token)

    @staticmethod
    def current() -> "Outbox | None":
        """None in a process that the task has forked, which reports no outcome."""
        outbox = _current.get()
        return outbox if outbox and outbox._pid == os.getpid() else None

    @property
    def has_store(self) -> bool:
        return not isinstance(self._backend, DisabledBackend | RPCBackend)

    def put(self, send: Send) -> None:
        if send.message.correlation_id in self._restored_ids:
            return
        if self.held is not None and send.message.correlation_id == self._task.id:
            self.held.append(send)
            return
        if self.is_ending:
            self.unsent.append(send)
            return
        with time_limits_paused():
            if not self.unsent and self._relay.publish_directly(send):
                return
            self.unsent.append(send)
            self._has_changed = True
            while self.unsent and self._relay.offer(self.unsent[0]):
                self.unsent.popleft()

    def release(self) -> None:
        held, self.held = self.held or (), None
        for send in held:
            self.put(send)

    def save(self) -> None:
        """Without a stored SUCCESS or a chord, a redelivered task starts from the beginning."""
        task = self._task
        is_needed = self.has_store and (task.chord or not task.ignore_result)
        if not (is_needed and self._has_changed and (self.unsent or self._is_saved)):
            return
        self._has_changed = False
        try:
            with time_limits_paused():
                text = write_record(list(self.unsent))
                self._backend.store_result(_RECORD_PREFIX + task.id, text, _RECORD_STATE)
            self._is_saved = True
        except Exception as error:
            logger.warning("Task %s: its unsent messages could not be saved: %r", task.id, error)

    def restore(self) -> None:
        """Take over what an earlier attempt has saved. It may have been sent since (FLOW-050)."""
        if self._has_restored or self._is_saved or not self.has_store:
            return
        self._has_restored = True
        try:
            with time_limits_paused():
                meta = self._backend.get_task_meta(_RECORD_PREFIX + self._task.id, cache=False)
            self._is_saved = meta["status"] == _RECORD_STATE
            sends = read_record(meta["result"]) if self._is_saved else []
        except Exception as error:
            logger.warning("Task %s: its saved messages cannot be read: %r", self._task.id, error)
            return
        for send in sends:
            message = send.message
            flagged = structs.replace(message, headers={**message.headers, "redelivered": True})
            self.unsent.append(Send(send.route, flagged))
            self._restored_ids.add(message.correlation_id)

    def discard(self) -> set[str | None]:
        """Give up the unsent messages, and return the ids of their tasks."""
        ids = {send.message.correlation_id for send in self.unsent}
        self.unsent.clear()
        return ids


def forget_saved(backend: Any, task_id: str) -> None:
    backend.forget(_RECORD_PREFIX + task_id)


def write_record(sends: list[Send]) -> str:
    """As text, which every result serializer can hold."""
    fields = msgspec.to_builtins(_Record(1, sends), builtin_types=EXTRA_TYPES)
    for send in fields["sends"]:
        send["message"]["priority"] = send["message"]["priority"] or 0
    return encoding.dumps(fields).decode()


def read_record(text: str) -> list[Send]:
    fields = encoding.SERIALIZERS["json"].loads(text.encode())
    return msgspec.convert(fields, _Record, builtin_types=EXTRA_TYPES).sends
