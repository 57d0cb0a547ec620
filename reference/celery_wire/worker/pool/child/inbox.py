"""Reading the pipe in a real thread, for the pools whose tasks share an event loop.

The main process can then write an interrupt while a task is holding that loop.
"""

import _thread
import sys
from collections.abc import Callable
from typing import Any

from celery_wire.worker.pool.child.base import dying_on_error
from celery_wire.worker.processes.ipc import Pipe


def read_in_thread(pipe: Pipe, deliver: Callable[[Any], object]) -> None:
    """`deliver` gets each order, and then None. It must be safe to call from another thread."""

    def read() -> None:
        with dying_on_error():
            while order := pipe.receive():
                deliver(order)
            deliver(None)

    # Under gevent a thread is a greenlet, and its read would block all the others.
    monkey = sys.modules.get("gevent.monkey")
    start = monkey.get_original("_thread", "start_new_thread") if monkey else None
    (start or _thread.start_new_thread)(read, ())
