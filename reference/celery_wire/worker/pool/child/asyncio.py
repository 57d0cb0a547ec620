"""`async def` tasks on one event loop. One can be interrupted wherever it awaits."""

import _thread
import asyncio
import sys
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import Host, Interrupt, dying_on_error


class CoroutineHost(Host):
    def serve(self) -> None:
        self._in_task: dict[int, asyncio.Task[Any] | None] = {}
        self._interrupts: dict[int, Interrupt] = {}
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        orders: asyncio.Queue[tuple[int, Any] | None] = asyncio.Queue()

        def read() -> None:
            with dying_on_error():
                while order := self._next_order():
                    loop.call_soon_threadsafe(orders.put_nowait, order)
                loop.call_soon_threadsafe(orders.put_nowait, None)

        # A thread reads, so that the parent can write while a task holds the loop.
        _start_real_thread(read)
        async with asyncio.TaskGroup() as tasks:
            while order := await orders.get():
                number, what = order
                if not isinstance(what, Interrupt):
                    tasks.create_task(self._run(number, what))
                    await asyncio.sleep(0)  # Let it reach its task, where an interrupt finds it.
                elif task := self._in_task.get(number):
                    self._interrupts[number] = what
                    task.cancel()

    async def _run(self, number: int, delivery: Delivery) -> None:
        @contextmanager
        def interruptible() -> Iterator[None]:
            self._in_task[number] = asyncio.current_task()
            try:
                yield
            finally:
                del self._in_task[number]
                self._interrupts.pop(number, None)

        running = self._execute.run_async(delivery, interruptible)
        with dying_on_error():
            self._answer(number, await self._with_soft_limit(number, running))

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
                    value = self._execute.soft_limit_error()
                    if task := asyncio.current_task():
                        task.uncancel()


def _start_real_thread(function: Callable[[], None]) -> None:
    """Beside the gevent pool, a thread is a greenlet, and its read would hold up the loop."""
    monkey = sys.modules.get("gevent.monkey")
    start = monkey.get_original("_thread", "start_new_thread") if monkey else None
    (start or _thread.start_new_thread)(function, ())
