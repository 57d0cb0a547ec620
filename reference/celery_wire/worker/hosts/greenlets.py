"""A greenlet for each task. One can be interrupted wherever it waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gevent

from celery_wire.protocol.message import Delivery
from celery_wire.worker.hosts.base import Host, Interrupt, dying_on_error


class GreenletHost(Host):
    def serve(self) -> None:
        self._in_task: dict[int, Any] = {}
        # A real thread reads, so that the parent can write while a task holds the hub.
        while order := gevent.get_hub().threadpool.apply(self._next_order):
            number, what = order
            if not isinstance(what, Interrupt):
                gevent.spawn(self._run, number, what)
                gevent.sleep()  # Let it reach its task, where an interrupt can find it.
            else:
                gevent.get_hub().loop.run_callback(self._interrupt, number, what)

    def _interrupt(self, number: int, interrupt: Interrupt) -> None:
        if greenlet := self._in_task.get(number):
            is_soft = interrupt is Interrupt.SOFT_LIMIT
            greenlet.throw(self._execute.soft_limit_error() if is_soft else SystemExit(1))

    def _run(self, number: int, delivery: Delivery) -> None:
        @contextmanager
        def interruptible() -> Iterator[None]:
            self._in_task[number] = gevent.getcurrent()
            try:
                yield
            finally:
                del self._in_task[number]

        with dying_on_error():
            self._answer(number, self._execute.run(delivery, interruptible))
