"""A thread for each task. Nothing can interrupt one while it waits."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import suppress

from celery_wire.contexts import contextmanager
from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import PoolChild, dying_on_error, tasks_own_code
from celery_wire.worker.pool.child.subprocesses import Subprocesses, track_subprocesses
from celery_wire.worker.processes.daemon_threads import DaemonThreads

# The main process limits how many tasks run. Threads are made only as they are needed.
_MOST_THREADS = 2**16


class ThreadsChild(PoolChild):
    """The one process of the threads pool."""

    def serve(self) -> None:
        track_subprocesses()
        self._answering = threading.Lock()
        self._in_task: dict[int, Subprocesses] = {}
        self._has_ended = False
        threads = DaemonThreads(_MOST_THREADS, "task")
        while order := self._pipe.receive():
            number, (delivery,), _ = order
            threads.submit(self._run, number, delivery)
        # Their tasks are about to be restored. Each thread raises as soon as it runs Python code.
        self._has_ended = True
        in_task = self._in_task.copy()
        _raise_system_exit_in(list(in_task))
        for subprocesses in in_task.values():
            subprocesses.kill()

    def _run(self, number: int, delivery: Delivery) -> None:
        with dying_on_error():
            try:
                outcome = self._execute(delivery, self._interruptible)
                with self._answering:
                    self._answer(number, outcome)
            except SystemExit:
                if not self._has_ended:
                    raise

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        with tasks_own_code() as subprocesses:
            self._in_task[threading.get_ident()] = subprocesses
            try:
                if self._has_ended:
                    raise SystemExit
                yield
            finally:
                del self._in_task[threading.get_ident()]


def _raise_system_exit_in(threads: list[int]) -> None:
    # This thread gets one too. Under a tracer or a profiler, Python 3.11 runs no function in any
    # thread until one of these exceptions has been raised, and the others may all be waiting.
    raise_in, stop = ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.py_object(SystemExit)
    with suppress(SystemExit):
        for thread in (*threads, threading.get_ident()):
            raise_in(ctypes.c_ulong(thread), stop)
