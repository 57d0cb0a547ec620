"""A greenlet for each task. One can be interrupted wherever it waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gevent
from gevent.queue import Queue

from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import Host, Interrupt, dying_on_error


class GreenletHost(Host):
    def serve(self) -> None:
        self._in_task: dict[int, Any] = {}
        hub = gevent.get_hub()
        orders = Queue()

        def read() -> None:
            with dying_on_error():
                while order := self._next_order():
                    hub.loop.run_callback_threadsafe(orders.put_nowait, order)
                hub.loop.run_callback_threadsafe(orders.put_nowait, None)

        # A real thread reads, and never waits for the hub. Otherwise the parent, writing a large
        # order, and a greenlet, writing a large answer, would wait for each other.
        hub.threadpool.spawn(read)
        while order := orders.get():
            number, what = order
            if not isinstance(what, Interrupt):
                gevent.spawn(self._run, number, what)
                gevent.sleep()  # Let it reach its task, where an interrupt can find it.
            else:
                hub.loop.run_callback(self._interrupt, number, what)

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
