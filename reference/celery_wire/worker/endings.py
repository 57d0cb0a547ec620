"""The ways in which an attempt ends, and what each must store and send. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from celery_wire.protocol import results
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.worker.actions import Effects
from celery_wire.worker.job import Policy


class Outcome(Struct, frozen=True):
    """What a pool process tells of an attempt. It holds none of the task's own objects."""

    kind: Literal["succeeded", "failed", "retried", "ignored", "rejected", "requeued"]
    effects: Effects = Effects()
    # The value or the exception, for people.
    summary: str = ""
    traceback: str | None = None
    runtime: float = 0.0


class Endings(Struct, frozen=True):
    policies: Mapping[str, Policy]
    # None if there is no result backend.
    serializer: str | None

    def succeeded(
        self, task: TaskMessage, value: Any, now: float, children: Sequence[str] = ()
    ) -> Effects:
        """Raises EncodeError if the value cannot be stored."""
        return Effects(self.records(task, results.SUCCESS, value, now, children=children))

    def failed(
        self,
        task: TaskMessage,
        error: BaseException,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> Effects:
        return Effects(self._errors(task, results.FAILURE, error, now, traceback, children))

    def revoked(self, task: TaskMessage, error: BaseException, now: float) -> Effects:
        return Effects(self._errors(task, results.REVOKED, error, now))

    def retried(
        self, task: TaskMessage, error: BaseException, now: float, traceback: str, attempt: Send
    ) -> Effects:
        return Effects(self._errors(task, results.RETRY, error, now, traceback), (attempt,))

    def records(
        self,
        task: TaskMessage,
        status: str,
        value: Any,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> tuple[Record, ...]:
        if self.serializer is None or self._ignores_result(task):
            return ()
        result = Result(
            task.id,
            status,
            value,
            traceback,
            [[[child, None], None] for child in children],
            results.date_done(status, now),
            task.parent_id,
            task.group_id,
        )
        return (results.write_result(result, self.serializer, task.reply_to, task.correlation_id),)

    def _errors(
        self,
        task: TaskMessage,
        status: str,
        error: BaseException,
        now: float,
        traceback: str | None = None,
        children: Sequence[str] = (),
    ) -> tuple[Record, ...]:
        value = write_exception(error, self.serializer or "json")
        return self.records(task, status, value, now, traceback, children)

    def _ignores_result(self, task: TaskMessage) -> bool:
        if task.ignore_result is not None:
            return task.ignore_result
        return task.name in self.policies and self.policies[task.name].ignore_result
