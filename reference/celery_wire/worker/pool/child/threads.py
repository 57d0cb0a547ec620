"""A thread for each task. Nothing can interrupt one."""

import threading
from concurrent.futures import ThreadPoolExecutor

from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import Host, dying_on_error

# The parent limits how many tasks run. Threads are made only as they are needed.
_MOST_THREADS = 2**16


class ThreadHost(Host):
    def serve(self) -> None:
        self._answering = threading.Lock()
        threads = ThreadPoolExecutor(_MOST_THREADS, "task")
        while order := self._next_order():
            threads.submit(self._run, *order)

    def _run(self, number: int, delivery: Delivery) -> None:
        with dying_on_error():
            outcome = self._execute.run(delivery)
            with self._answering:
                self._answer(number, outcome)
