"""A pool of threads that, unlike `ThreadPoolExecutor`'s, cannot keep a process from exiting."""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class DaemonThreads:
    """Threads are made as they are needed. Only one thread may call `submit`."""

    def __init__(self, most: int, name: str) -> None:
        self._most, self._name = most, name
        self._count = 0
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[..., object], *args: Any) -> None:
        self._calls.put(partial(function, *args))
        if not self._idle.acquire(blocking=False) and self._count < self._most:
            name = f"{self._name}_{self._count}"
            self._count += 1
            threading.Thread(target=self._work, name=name, daemon=True).start()

    def _work(self) -> None:
        thread: Any = threading.current_thread()
        while True:
            call = self._calls.get()
            # A thread that the call starts copies this flag, and would be cut off at the exit.
            # Python has already decided not to wait for this one.
            thread._daemonic = False
            try:
                call()
            finally:
                thread._daemonic = True
            del call  # It can hold a large message.
            self._idle.release()
