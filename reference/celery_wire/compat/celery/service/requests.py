"""The signal `task_received`, and the hooks of a task's own Request class."""

import pickle
import time
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import exceptions, signals
from celery.utils.imports import symbol_by_name
from celery.worker.request import Request

from celery_wire.compat.celery import decoding
from celery_wire.compat.celery.outcomes import their_error
from celery_wire.compat.celery.request_fields import kombu_message
from celery_wire.errors import NotRegistered
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.headers import SEEN_HEADER
from celery_wire.protocol.intake import Intake, full_intake, with_body
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.task import TaskMessage, protocol_2

# Those that we call. The worker does the work of all other methods in its own way.
HOOKS = ("on_accepted", "on_timeout", "on_success", "on_failure", "on_retry")


class _Inert(Request):  # type: ignore[misc]
    """What a Request class reaches through `super()`. The worker stores and settles by itself."""

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        self.worker_pid, self.time_start = pid, time.time()
        self.acknowledged = not self.task.acks_late

    def on_timeout(self, soft: bool, timeout: float) -> None: ...

    def on_success(self, failed__retval__runtime: Any, **kwargs: Any) -> Any:
        failed, value, _ = failed__retval__runtime
        return self.on_failure(value, return_ok=True) if failed else None

    def on_failure(
        self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False
    ) -> Any:
        error = exc_info.exception
        # billiard can wrap the exception. Retry has an `exc` too, which is its cause.
        error = error if isinstance(error, exceptions.Retry) else getattr(error, "exc", error)
        return self.on_retry(exc_info) if isinstance(error, exceptions.Retry) else None

    def on_retry(self, exc_info: Any) -> None: ...


def tasks_with_own_request(celery: Any) -> set[str]:
    return {name for name, task in celery.tasks.items() if has_own_request(task)}


def has_own_request(task: Any) -> bool:
    return request_class(task) is not Request


def request_class(task: Any) -> Any:
    return symbol_by_name(task.Request)


class Requests:
    """Makes a Request for each message that the app's code is to hear of."""

    def __init__(self, consumer: Any, limits: Limits) -> None:
        self._consumer = consumer
        self._limits = limits
        self._classes: dict[type, type] = {Request: _Inert}
        # By the claim's number, from its start until it is settled.
        self._started: dict[int, Any] = {}

    def receive(self, delivery: Delivery) -> Intake:
        intake = full_intake(delivery, self._limits, decoding.decode)
        task, seen = intake.task, delivery.message.headers.get(SEEN_HEADER)
        is_new = not (intake.error or delivery.cut_off) and seen != task.retries
        is_expired = task.expires and task.expires.timestamp() <= time.time()
        if is_new and not is_expired and task.name in self._consumer.app.tasks:
            signals.task_received.send(self._consumer, request=self._request(delivery, task))
        return intake

    def started(self, number: int, delivery: Delivery, task: TaskMessage, pid: int) -> None:
        self._started[number] = request = self._request(delivery, task)
        request.on_accepted(pid, time.monotonic())

    def timed_out(self, number: int, is_soft: bool, seconds: float) -> None:
        if request := self._started.get(number):
            request.on_timeout(is_soft, seconds)

    def returned(self, number: int, shown: str, runtime: float, exception_info: bytes) -> None:
        if request := self._started.get(number):
            # The pool process has pickled it, and no message has any say in it.
            value = pickle.loads(exception_info) if exception_info else shown
            request.on_success((int(bool(exception_info)), value, runtime))

    def lost(self, number: int, error: Exception) -> None:
        if request := self._started.get(number):
            try:
                raise their_error(error)
            except Exception:
                request.on_failure(ExceptionInfo())

    def settled(self, number: int) -> None:
        self._started.pop(number, None)

    def refused(self, delivery: Delivery, task: TaskMessage, error: Exception) -> None:
        message = kombu_message(task, envelope.opened(delivery, self._limits))
        fields = {"sender": self._consumer, "message": message, "exc": their_error(error)}
        if isinstance(error, NotRegistered):
            signals.task_unknown.send(**fields, name=task.name, id=task.id)
        else:
            signals.task_rejected.send(**fields)

    def _request(self, delivery: Delivery, task: TaskMessage) -> Any:
        consumer, delivery = self._consumer, envelope.opened(delivery, self._limits)
        task = with_body(delivery, task, self._limits, decoding.decode)
        theirs = consumer.app.tasks[task.name]
        if (own := request_class(theirs)) not in self._classes:
            self._classes[own] = type(own.__name__, (own, _Inert), {})
        message = kombu_message(task, delivery)
        return self._classes[own](
            message,
            app=consumer.app,
            hostname=consumer.hostname,
            task=theirs,
            body=protocol_2(task)[1],
            headers=message.headers,
            decoded=True,
        )
