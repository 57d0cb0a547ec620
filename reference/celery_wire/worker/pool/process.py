"""A pool process, as its parent sees it."""

import ctypes
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from celery_wire.worker.pool.ipc import Pipe

SOFT_LIMIT_SIGNAL = signal.SIGUSR1
# These reach the whole process group, and only the parent is to act on them.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
HANDLED_SIGNALS = (SOFT_LIMIT_SIGNAL, *STOP_SIGNALS)
_PR_SET_PDEATHSIG = 1


class Process:
    def __init__(self, serve: Callable[[Pipe], None]) -> None:
        """Fork. `serve` runs in the child, with HANDLED_SIGNALS blocked until it is ready."""
        self.pipe, theirs = Pipe.pair()
        parent_pid = os.getpid()
        flush_output()
        # The collector would touch every inherited object, and so copy the pages that are shared.
        gc.freeze()
        # Until it has handlers of its own, a signal to the child would act on the parent.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        self.pid = os.fork()
        if not self.pid:
            self._live(serve, theirs, parent_pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        gc.unfreeze()
        theirs.close()

    def send(self, value: object) -> None:
        try:
            self.pipe.send(value)
        except OSError:
            self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def exit_cause(self, wait: bool = False) -> str | None:
        """None while it lives."""
        ended, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
        if not ended:
            return None
        if (code := os.waitstatus_to_exitcode(status)) >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def _live(self, serve: Callable[[Pipe], None], pipe: Pipe, parent_pid: int) -> None:
        status = 1
        try:
            self.pipe.close()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if sys.platform == "linux":
                # An orphan would go on with a task that has been given to another worker.
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == parent_pid:
                serve(pipe)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            flush_output()
            os._exit(status)


def flush_output() -> None:
    # A stdout that is closed, full or without a reader must not cost a task its outcome.
    with suppress(OSError, ValueError):
        sys.stdout.flush()
