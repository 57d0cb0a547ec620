"""Hooks: an application's functions that are called as a worker starts, stops and runs tasks."""

import inspect
import logging
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from celery_wire.contexts import contextmanager
from celery_wire.errors import ConfigurationError
from celery_wire.per_process import PerProcess

if TYPE_CHECKING:
    import asyncio

logger = logging.getLogger(__name__)

P = ParamSpec("P")
Wait = Callable[[Coroutine[Any, Any, Any]], object]


class Hook(Generic[P]):
    """A decorator that collects functions. They are called in the order of their definition."""

    def __init__(self, can_be_async: bool = True) -> None:
        self.functions: list[Callable[P, Any]] = []
        self._can_be_async = can_be_async

    def __call__(self, function: Callable[P, Any]) -> Callable[P, Any]:
        if inspect.iscoroutinefunction(function) and not self._can_be_async:
            raise ConfigurationError(f"the hook {function.__name__} cannot be `async def`")
        self.functions.append(function)
        return function

    @property
    def has_async_function(self) -> bool:
        return any(map(inspect.iscoroutinefunction, self.functions))

    def call(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call each function. An exception skips the rest, and reaches the caller."""
        for function in self.functions:
            _complete(function(*args, **kwargs))

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call each function. An exception is logged, and the rest are still called."""
        for function in self.functions:
            try:
                _complete(function(*args, **kwargs))
            except Exception:
                logger.exception("The hook %r failed", function)

    async def acall(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """`call`, on the running event loop."""
        for function in self.functions:
            if inspect.iscoroutine(returned := function(*args, **kwargs)):
                await returned

    async def anotify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """`notify`, on the running event loop."""
        for function in self.functions:
            try:
                if inspect.iscoroutine(returned := function(*args, **kwargs)):
                    await returned
            except Exception:
                logger.exception("The hook %r failed", function)


class _LoopInThread:
    """The event loop of the `async def` hooks of a process that runs no loop of its own."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    @property
    def is_started(self) -> bool:
        return self._loop is not None

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        if threading.current_thread() is self._thread:
            coroutine.close()
            raise ConfigurationError(
                "an `async def` hook has made a blocking call that waits for another such hook. "
                "Write `await asyncio.to_thread(task.apply, ...)` in place of `task.apply(...)`"
            )
        with self._starting:
            if not self._loop:
                self._loop = loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=loop.run_forever, name="hooks", daemon=True)
                self._thread.start()
        future = asyncio.run_coroutine_threadsafe(_caught(coroutine), self._loop)
        try:
            value, error = future.result()
        finally:
            future.cancel()  # A soft time limit can interrupt the wait.
        if error is not None:
            raise error
        return value


async def _caught(coroutine: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """A SystemExit would otherwise stop the loop, and every later hook would wait for ever."""
    try:
        return await coroutine, None
    except BaseException as error:
        return None, error


_loop_in_thread = PerProcess(_LoopInThread)
_wait: ContextVar[Wait | None] = ContextVar("wait_for_hook", default=None)


@contextmanager
def hooks_awaited_by(wait: Wait | None) -> Iterator[None]:
    """Within the block, `call` and `notify` give a hook's coroutine to `wait`."""
    token = _wait.set(wait)
    try:
        yield
    finally:
        _wait.reset(token)


def run_beside_hooks(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """`asyncio.run`, but on the hooks' loop if there is one, as what they open works only there."""
    import asyncio

    loop = _loop_in_thread.get()
    return loop.wait(coroutine) if loop.is_started else asyncio.run(coroutine)


def _complete(returned: object) -> None:
    if inspect.iscoroutine(returned):
        (_wait.get() or _loop_in_thread.get().wait)(returned)
