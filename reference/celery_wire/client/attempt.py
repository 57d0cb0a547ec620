"""One attempt at a task, with its hooks and handlers. A worker and `apply` share it."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

from celery_wire.client.base_app import BaseApp
from celery_wire.client.canvas import Signature
from celery_wire.client.handlers import ExceptionInfo, Handlers
from celery_wire.client.hooks import run_beside_hooks
from celery_wire.client.request import Request
from celery_wire.contexts import contextmanager
from celery_wire.errors import Ignore, Retry
from celery_wire.protocol import encoding, results
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.headers import FAILURE_HEADER
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage

logger = logging.getLogger(__name__)

# Marks the stretch in which the task's own code runs, and an exception may be raised into it.
Interruptible = Callable[[], AbstractContextManager[object]]


class RetryRequested(Retry):
    """Carries the next attempt to the worker, which sends it before it acknowledges this one."""

    def __init__(self, when: str, send: Send, exc: BaseException | None) -> None:
        super().__init__(when)
        self.send = send
        self.exc = exc


class Replaced(Ignore):
    """Carries the replacement to the worker, which sends it before it acknowledges this task."""

    def __init__(self, signature: Signature) -> None:
        super().__init__("replaced")
        self.signature = signature


class Runnable(Protocol):
    """What an attempt needs of a task."""

    def start(self, request: Request) -> Callable[[], Any]: ...

    def autoretry(self, error: BaseException) -> None: ...


def attempt(app: BaseApp, task: Runnable, request: Request, interruptible: Interruptible) -> Any:
    """Returns the task's value, or raises its exception or the retry that this asks for."""
    try:
        app.before_task.call(request)
        function = task.start(request)
        with interruptible():
            # A plain decorator around an `async def` returns a coroutine that has yet to run.
            if inspect.iscoroutine(value := function()):
                value = run_beside_hooks(value)
    except BaseException as error:
        app.after_task.notify(request, error)
        task.autoretry(error)
        raise
    app.after_task.notify(request, None)
    return value


async def attempt_async(
    app: BaseApp, task: Runnable, request: Request, interruptible: Interruptible
) -> Any:
    """`attempt`, for an `async def` task."""
    try:
        with interruptible():  # A time limit can run out while a hook awaits.
            await app.before_task.acall(request)
            value = await task.start(request)()
    except BaseException as error:
        await app.after_task.anotify(request, error)
        task.autoretry(error)
        raise
    await app.after_task.anotify(request, None)
    return value


@contextmanager
def around(app: BaseApp, request: Request) -> Iterator[list[BaseException]]:
    """Enter the contexts of the `around_task` hooks, which cannot change the outcome.

    They are left with the exception that the caller adds to the list, if any.
    """
    contexts = ExitStack()
    raised: list[BaseException] = []
    for hook in app.around_task.functions:
        with _logged("An around_task hook"):
            contexts.enter_context(hook(request))
    try:
        yield raised
    finally:
        error = raised.pop() if raised else None
        with _logged("An around_task hook"):
            contexts.__exit__(*_exc_info(error))


def _exc_info(error: BaseException | None) -> tuple[Any, Any, Any]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def report(app: BaseApp, task: Handlers, request: Request, state: str, value: Any) -> None:
    """Tell the hooks and the task's handlers how an attempt has ended."""
    if state == results.FAILURE:
        app.on_task_failure.notify(request, value)
    if not task.has_handlers:
        return
    call, info = (str(request.id), request.args, request.kwargs), None
    with _logged(f"A handler of {request.task}"):
        if state == results.SUCCESS:
            task.on_success(value, *call)
        else:
            info = ExceptionInfo(value, "".join(traceback.format_exception(value)))
            (task.on_retry if state == results.RETRY else task.on_failure)(value, *call, info)
    if state != results.RETRY:
        with _logged(f"A handler of {request.task}"):
            task.after_return(state, value, *call, info)


@contextmanager
def _logged(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit):
        logger.exception("%s failed", what)


def arguments_of(request: Request) -> list[Any]:
    """An errback that takes the exception comes by message when its task had no process."""
    task, delivery = request.message, request.delivery
    if not (failure := delivery and delivery.message.headers.get(FAILURE_HEADER)):
        return task.args
    exception, trace = encoding.loads(failure.encode(), "json", encoding.Limits())
    failed = TaskMessage(id=task.args[0], name="", root_id=task.root_id)
    return [Request(failed), read_exception(exception), trace, *task.args[1:]]
