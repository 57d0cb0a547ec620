"""`async def` tasks on one event loop. One can be interrupted wherever it awaits."""

import asyncio
import types
from collections.abc import Coroutine, Generator, Iterator
from contextvars import copy_context
from typing import Any

from celery_wire.client.hooks import hooks_awaited_by
from celery_wire.contexts import contextmanager
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.pool.child.base import (
    Interrupt,
    PoolChild,
    decode,
    dying_on_error,
    tasks_own_code,
)
from celery_wire.worker.pool.child.inbox import read_in_thread
from celery_wire.worker.pool.child.subprocesses import Subprocesses, track_subprocesses


class AsyncioChild(PoolChild):
    """The one process that runs `async def` tasks."""

    def run(self, index: int) -> None:
        # What an `async def` hook opens, such as a database pool, works only on its own loop.
        with asyncio.Runner() as self._runner, hooks_awaited_by(self._runner.run):
            super().run(index)

    def serve(self) -> None:
        track_subprocesses()
        self._in_task: dict[int, tuple[asyncio.Task[Any], Subprocesses]] = {}
        self._interrupts: dict[int, Interrupt] = {}
        with hooks_awaited_by(None):
            self._runner.run(self._serve(), context=copy_context())

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        orders: asyncio.Queue[tuple[int, Any, bool] | None] = asyncio.Queue()
        read_in_thread(
            self._pipe, lambda order: loop.call_soon_threadsafe(orders.put_nowait, order)
        )
        async with asyncio.TaskGroup() as tasks:
            while order := await orders.get():
                number, what, _ = order
                if isinstance(what, Interrupt):
                    self._interrupt(number, what)
                else:
                    tasks.create_task(self._run(number, *what))
                    await asyncio.sleep(0)  # Let it reach its task, where an interrupt finds it.

    def _interrupt(self, number: int, interrupt: Interrupt) -> None:
        if number in self._in_task:
            task, subprocesses = self._in_task[number]
            if interrupt is Interrupt.STOP:
                subprocesses.kill()
            self._interrupts[number] = interrupt
            task.cancel()

    async def _run(self, number: int, delivery: Delivery) -> None:
        @contextmanager
        def interruptible() -> Iterator[None]:
            task = asyncio.current_task()
            assert task
            with tasks_own_code() as subprocesses:
                self._in_task[number] = task, subprocesses
                try:
                    yield
                finally:
                    del self._in_task[number]
                    self._interrupts.pop(number, None)

        with dying_on_error():
            if not isinstance(
                outcome := decode(delivery, self._limits, self._executor.decoder), Outcome
            ):
                running = self._executor.run_async(*outcome, interruptible)
                outcome = await self._with_soft_limit(number, running)
            self._answer(number, outcome)

    @types.coroutine
    def _with_soft_limit(
        self, number: int, coroutine: Coroutine[Any, Any, Any]
    ) -> Generator[Any, Any, Any]:
        """asyncio can only cancel. At the soft limit, the task is to see its usual exception."""
        step: Any = coroutine.send
        value: Any = None
        while True:
            try:
                awaited = step(value)
            except StopIteration as stop:
                return stop.value
            try:
                step, value = coroutine.send, (yield awaited)
            except BaseException as error:
                step, value = coroutine.throw, error
                if self._interrupts.pop(number, None) is Interrupt.SOFT_LIMIT:
                    value = self._executor.soft_limit_error()
                    if task := asyncio.current_task():
                        task.uncancel()
