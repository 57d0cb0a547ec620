"""The service child, as the main process sees it."""

import asyncio
import itertools
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from celery_wire.errors import CeleryWireError, WorkerLostError
from celery_wire.worker.processes.backoff import Backoff
from celery_wire.worker.processes.children import Child, Children
from celery_wire.worker.service.child import COMMAND, IDLE, ServiceChild, ServiceWork
from celery_wire.worker.service.hooks import WORKER_STOP

logger = logging.getLogger(__name__)

# Seconds that a shutdown waits for a hook or a command that was running before it.
_GRACE = 5.0
# A child that has lived this many seconds did start well.
_HEALTHY_AFTER = 30.0

_Answer = tuple[Any, CeleryWireError | None]


class Service:
    """The child is forked when it is first needed, and again after it dies."""

    def __init__(
        self,
        children: Children,
        work: ServiceWork,
        on_command: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self._children = children
        self._work = work
        self._on_command = on_command
        self._child: Child | None = None
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[Child, asyncio.Future[_Answer]]] = {}
        self._backoff = Backoff()
        self._started_at = self._restart_at = 0.0
        self._has_ended = asyncio.Event()
        self._is_closing = False

    async def call(self, name: str, *args: Any) -> Any:
        """Raises the function's error, or WorkerLostError if the child dies meanwhile."""
        if name == WORKER_STOP:
            await self._wait_for_turn()
        child = await self._running_child()
        answer: asyncio.Future[_Answer] = asyncio.Future()
        self._calls[number := next(self._numbers)] = child, answer
        child.send((number, name, args))
        try:
            value, error = await answer
        finally:
            del self._calls[number]
        if error:
            raise error
        return value

    def tell(self, name: str, *args: Any) -> None:
        if self._child:
            self._child.send((None, name, args))

    def attach(self, child: Child) -> None:
        """From now on this process gets the calls."""
        self._child, self._started_at = child, time.monotonic()
        child.on_value, child.on_exit = self._on_value, partial(self._on_exit, child)
        self._has_ended.clear()

    async def keep_running(self) -> None:
        """For a child that has work of its own, as with `worker --beat`."""
        while not self._is_closing:
            with suppress(WorkerLostError):
                await self._running_child()
                await self._has_ended.wait()

    async def close(self) -> None:
        self._is_closing = True
        if self._child:
            self._child.close_pipe()
            await self._kill_unless(self._has_ended.wait())

    async def _wait_for_turn(self) -> None:
        """A hook or a command that never returns must not keep the stop hooks from running."""
        if self._child:
            with suppress(WorkerLostError):
                await self._kill_unless(self.call(IDLE))

    async def _kill_unless(self, done: Awaitable[object]) -> None:
        try:
            await asyncio.wait_for(done, _GRACE)
        except TimeoutError:
            if self._child:
                logger.warning("A hook or a command is still running after %g s: ending it", _GRACE)
                self._child.kill()
                await self._has_ended.wait()

    async def _running_child(self) -> Child:
        if self._child is None:
            await asyncio.sleep(self._restart_at - time.monotonic())
        if self._child is None:
            try:
                child = self._children.fork(lambda pipe: ServiceChild(pipe, self._work).run())
            except OSError as error:
                self._pause(f"could not be started: {error}")
                raise WorkerLostError(f"no process could be started: {error}") from None
            self.attach(child)
            return child
        return self._child

    def _on_value(self, value: Any) -> None:
        if value[0] == COMMAND:
            self._on_command(*value[1:])
        elif (call := self._calls.get(value[0])) and not call[1].done():
            call[1].set_result(value[1:])

    def _on_exit(self, child: Child, cause: str) -> None:
        # What a hook has started would otherwise outlive the worker.
        child.signal_group(signal.SIGTERM)
        for called, answer in self._calls.values():
            if called is child and not answer.done():
                answer.set_result((None, WorkerLostError(f"the service process {cause}")))
        self._child = None
        self._has_ended.set()
        if time.monotonic() - self._started_at > _HEALTHY_AFTER:
            self._backoff.reset()
        if not self._is_closing:
            self._pause(cause)

    def _pause(self, cause: str) -> None:
        self._restart_at = time.monotonic() + self._backoff.failed(f"The service process {cause}")
