"""A thread for each task. Nothing can interrupt one."""

import threading
from concurrent.futures import ThreadPoolExecutor

from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import PoolChild, dying_on_error, tasks_own_code
from celery_wire.worker.pool.child.subprocesses import track_subprocesses

# The main process limits how many tasks run. Threads are made only as they are needed.
_MOST_THREADS = 2**16


class ThreadsChild(PoolChild):
    """The one process of the threads pool."""

    def serve(self) -> None:
        track_subprocesses()
        self._answering = threading.Lock()
        threads = ThreadPoolExecutor(_MOST_THREADS, "task")
        while order := self._pipe.receive():
            number, (delivery,), _ = order
            threads.submit(self._run, number, delivery)

    def _run(self, number: int, delivery: Delivery) -> None:
        with dying_on_error():
            outcome = self._execute(delivery, tasks_own_code)
            with self._answering:
                self._answer(number, outcome)
