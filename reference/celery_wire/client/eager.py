"""`Task.apply`: running a task here and now, with a request, hooks and retries but no broker."""

import traceback
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from celery_wire.client.attempt import Replaced, RetryRequested, around, report
from celery_wire.client.base_app import BaseApp
from celery_wire.client.handlers import Handlers
from celery_wire.client.request import Request
from celery_wire.client.result import AsyncResult
from celery_wire.errors import ConfigurationError, Ignore
from celery_wire.left_out import NO_WORKFLOWS
from celery_wire.protocol import results
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.results import Result
from celery_wire.protocol.routing import Send
from celery_wire.protocol.times import Duration

R = TypeVar("R")


class EagerResult(AsyncResult[R]):
    """What `apply` returns. It holds the task's own value or exception, and needs no backend."""

    def __init__(self, app: BaseApp, ended: Result) -> None:
        super().__init__(app, ended.task_id)
        self._ended = ended

    def get(self, timeout: Duration | None = None, propagate: bool = True) -> Any:
        """Return the task's value, or raise its exception."""
        if propagate and self.failed():
            raise self._ended.value
        return self._ended.value

    async def aget(self, timeout: Duration | None = None, propagate: bool = True) -> Any:
        """The same as `get`."""
        return self.get(timeout, propagate)

    @property
    def result(self) -> Any:
        """The task's value, or its exception."""
        return self._ended.value

    info = result

    def forget(self) -> None:
        """Nothing was stored."""

    def _read(self) -> Result:
        return self._ended


def run_eagerly(
    app: BaseApp, task: Handlers, send: Send, attempt: Callable[..., Any]
) -> EagerResult[Any]:
    """A retry starts at once, whatever its countdown."""
    while True:
        route = send.route
        delivery = Delivery(send.message, route.routing_key, route.exchange, route.routing_key)
        request = Request(app.read_own(delivery), delivery, is_eager=True)
        state, trace = results.SUCCESS, None
        with app.running(request), around(app, request) as raised:
            try:
                value = attempt(request, nullcontext)
            except RetryRequested as retry:
                raised.append(retry)
                state, value, send = results.RETRY, retry.exc or retry, retry.send
            except Replaced:
                raise ConfigurationError(NO_WORKFLOWS) from None
            except Ignore:
                return EagerResult(app, Result(request.message.id, "IGNORED"))
            except Exception as error:
                raised.append(error)
                state, value, trace = results.FAILURE, error, traceback.format_exc()
            report(app, task, request, state, value)
        if state != results.RETRY:
            return EagerResult(app, Result(request.message.id, state, value, trace))
