"""Which task started which process, where many tasks share one pool process.

A task that is stopped there leaves its pool process alive, so its own children must be killed
one by one. Python offers no hook that gives a new child's id, so the calls that make one are
wrapped.
"""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from celery_wire.worker.processes.descendants import descendants_of, kill_all

_started: ContextVar[set[int] | None] = ContextVar("started", default=None)


def track_subprocesses() -> None:
    """Call it once, in the pool process."""
    os.fork = _noting(os.fork)
    os.posix_spawn = _noting(os.posix_spawn)
    classes = {subprocess.Popen}
    if monkey := sys.modules.get("gevent.monkey"):  # The app may have imported the original.
        classes.add(monkey.get_original("subprocess", "Popen"))
    for popen in classes:
        popen.__init__ = _noting_popen(popen.__init__)  # type: ignore[method-assign]


class Subprocesses:
    """The children of the task in whose context it is made."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        _started.set(self._pids)

    def kill(self) -> None:
        """Kill them and their own children. An id that is no longer our child's is left alone."""
        ours = [each.pid for each in descendants_of(os.getpid())] if self._pids else []
        for pid in self._pids.intersection(ours):
            kill_all(descendants_of(pid, with_itself=True))


def _note(pid: int) -> None:
    if pid and (pids := _started.get()) is not None:
        pids.add(pid)


def _noting(start: Callable[..., int]) -> Any:
    @functools.wraps(start)
    def noting(*args: Any, **kwargs: Any) -> int:
        _note(pid := start(*args, **kwargs))
        return pid

    return noting


def _noting_popen(init: Callable[..., None]) -> Any:
    @functools.wraps(init)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        _note(self.pid)

    return noting
