"""Which task started which process, so that those of a task that is cut short end with it.

The main process kills a pool process's group. That misses a process in a session of its own, and
is of no use where a task is stopped while its pool process lives on. Python offers no hook that
gives a new child's id, so the calls that make one are wrapped.
"""

import fcntl
import functools
import os
import posix
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from celery_wire.contexts import contextmanager
from celery_wire.worker.processes import in_child
from celery_wire.worker.processes.descendants import descendants_of, in_session_with, kill_all

# Where tasks share a pool process, this variable tells whose program an orphan is.
_OWNER_VARIABLE = "CELERY_SUBPROCESS_OWNER"

_current: ContextVar["Subprocesses | None"] = ContextVar("subprocesses", default=None)
_group_killers: set["_GroupKiller"] = set()


def track_subprocesses(only: "Subprocesses | None" = None) -> None:
    """Call it once, in the pool process. `only` is for a process that runs one task at a time."""

    def owner() -> Subprocesses | None:
        found = only or _current.get()
        return found if found and found.is_open and not in_child.is_forked_by_app else None

    os.fork = _noting(os.fork, owner)
    os.posix_spawn = _noting(os.posix_spawn, owner)
    os.posix_spawnp = _noting(os.posix_spawnp, owner)
    classes = {subprocess.Popen}
    if monkey := sys.modules.get("gevent.monkey"):  # The app may have imported the original.
        classes.add(monkey.get_original("subprocess", "Popen"))
    for popen in classes:
        popen.__init__ = _noting_popen(popen.__init__, owner, not only)  # type: ignore[method-assign]
    os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def group_killed_on_death() -> Iterator[None]:
    """For the app's process. Unless it leads a session, its group may hold other programs too."""
    killer = _GroupKiller(os.getpid()) if os.getsid(0) == os.getpid() else None
    try:
        yield
    finally:
        if killer:
            killer.cancel()


class Subprocesses:
    """The processes that one task has started."""

    def __init__(self) -> None:
        self.is_open = False
        self.name = ""
        self._started: dict[int, _GroupKiller] = {}

    def open_in_context(self) -> None:
        """From now on, what the current thread, greenlet or asyncio task starts belongs here."""
        self.is_open = True
        _current.set(self)

    def add(self, pid: int) -> None:
        for known in [known for known in list(self._started) if _has_ended(known)]:
            self._forget(known)
        self._forget(pid)
        self._started[pid] = _GroupKiller(pid)

    def kill(self) -> None:
        """Kill them and their own children. An id that is no longer our child's is left alone."""
        ours = [each.pid for each in descendants_of(os.getpid())] if self._started else []
        pids = self._started.keys() & ours
        if self.name:
            pids.update(in_session_with(_OWNER_VARIABLE, self.name))
        kill_all([each for pid in pids for each in descendants_of(pid, with_itself=True)])
        while self._started:
            self._started.popitem()[1].close()

    def release(self) -> None:
        """The task has ended. What it leaves running, such as a daemon, may go on."""
        self.is_open = False
        while self._started:
            self._started.popitem()[1].cancel()

    def _forget(self, pid: int) -> None:
        if killer := self._started.pop(pid, None):
            killer.cancel()


class _GroupKiller:
    """Has Linux kill the group that a process leads, or comes to lead, when a pipe is closed.

    That also happens when the pool process dies, however it dies. Both ends are set to signal,
    since either may be closed first.
    """

    def __init__(self, pid: int) -> None:
        self._ends: tuple[int, ...] = ()
        if sys.platform == "linux":
            with suppress(OSError):  # The process has ended, or there is no descriptor to spare.
                self._ends = os.pipe()
                _group_killers.add(self)
                for end in self._ends:
                    in_child.kill_group_on_close(end, pid)

    def cancel(self) -> None:
        for end in self._ends:
            with suppress(OSError):
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
        self.close()

    def close(self) -> None:
        _group_killers.discard(self)
        ends, self._ends = self._ends, ()
        for end in ends:
            with suppress(OSError):
                posix.close(end)  # gevent's os.close may put it off.


def _close_inherited() -> None:
    """A fork that kept these pipes open would keep their signals from being sent."""
    for killer in list(_group_killers):
        killer.close()


def _has_ended(pid: int) -> bool:
    """Whether the process is gone, and so is any group that it led."""
    for target in (pid, -pid):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, 0)
            return False
    return True


def _noting(start: Callable[..., int], owner: Callable[[], Subprocesses | None]) -> Any:
    @functools.wraps(start)
    def noting(*args: Any, **kwargs: Any) -> int:
        if (pid := start(*args, **kwargs)) and (subprocesses := owner()):
            subprocesses.add(pid)
        return pid

    return noting


def _noting_popen(
    init: Callable[..., None], owner: Callable[[], Subprocesses | None], is_shared: bool
) -> Any:
    position_of_env = 10

    @functools.wraps(init)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        if (subprocesses := owner()) and is_shared and len(args) <= position_of_env:
            subprocesses.name = subprocesses.name or os.urandom(8).hex()
            given = os.environ if kwargs.get("env") is None else kwargs["env"]
            kwargs["env"] = {**given, _OWNER_VARIABLE: subprocesses.name}
        init(self, *args, **kwargs)
        if subprocesses := owner():
            subprocesses.add(self.pid)

    return noting
