"""A greenlet for each task. One can be interrupted wherever it waits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gevent
from gevent.queue import Queue

from celery_wire.contexts import contextmanager
from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import Interrupt, PoolChild, dying_on_error, tasks_own_code
from celery_wire.worker.pool.child.inbox import read_in_thread
from celery_wire.worker.pool.child.subprocesses import Subprocesses, track_subprocesses


class GeventChild(PoolChild):
    """The one process of the gevent pool."""

    def serve(self) -> None:
        track_subprocesses()
        self._in_task: dict[int, tuple[Any, Subprocesses]] = {}
        loop, orders = gevent.get_hub().loop, Queue()
        # With no watcher, the hub would take the wait for another thread to be a deadlock.
        watcher = loop.async_()
        watcher.start(lambda: None)
        read_in_thread(self._pipe, partial(loop.run_callback_threadsafe, orders.put_nowait))
        while order := orders.get():
            number, what, has_limits = order
            if isinstance(what, Interrupt):
                loop.run_callback(self._interrupt, number, what)
            else:
                gevent.spawn(self._run, number, *what, has_limits)
                gevent.sleep()  # Let it reach its task, where an interrupt can find it.
        for number in list(self._in_task):
            loop.run_callback(self._interrupt, number, Interrupt.STOP)
        gevent.sleep()

    def _interrupt(self, number: int, interrupt: Interrupt) -> None:
        if number not in self._in_task:
            return
        greenlet, subprocesses = self._in_task[number]
        if interrupt is Interrupt.SOFT_LIMIT:
            greenlet.throw(self._executor.soft_limit_error())
        else:
            subprocesses.kill()
            greenlet.throw(SystemExit(1))

    def _run(self, number: int, delivery: Delivery, has_limits: bool) -> None:
        @contextmanager
        def interruptible() -> Iterator[None]:
            with tasks_own_code() as subprocesses:
                self._in_task[number] = gevent.getcurrent(), subprocesses
                try:
                    yield
                finally:
                    del self._in_task[number]

        with dying_on_error():
            execute = partial(self._execute_with_limits, number) if has_limits else self._execute
            self._answer(number, execute(delivery, interruptible))
