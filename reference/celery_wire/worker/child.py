"""The life of a pool process: read a delivery, run it, answer with the outcome."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from celery_wire.errors import SoftTimeLimitExceeded
from celery_wire.protocol.message import Delivery
from celery_wire.worker.endings import Outcome
from celery_wire.worker.execute import Interruptible
from celery_wire.worker.pipe import Pipe

Execute = Callable[[Delivery, Interruptible], Outcome]

SOFT_LIMIT_SIGNAL = signal.SIGUSR1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
HANDLED_SIGNALS = (SOFT_LIMIT_SIGNAL, *_STOP_SIGNALS)
_PR_SET_PDEATHSIG = 1


def flush_output() -> None:
    # A stdout that is closed, full or without a reader must not cost a task its outcome.
    with suppress(OSError, ValueError):
        sys.stdout.flush()


class Child:
    def __init__(self, pipe: Pipe, execute: Execute) -> None:
        self._pipe = pipe
        self._execute = execute
        self._in_task = False
        self._stop_signal: int | None = None

    def serve(self, parent_pid: int) -> None:
        self._install_handlers()
        if sys.platform == "linux":
            # An orphan would go on with a task that has been given to another worker.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        while os.getppid() == parent_pid:
            try:
                delivery = self._pipe.receive()
            except (EOFError, ConnectionError):
                return
            if delivery is None:  # The notice of a signal that came too late.
                return
            outcome = self._execute(delivery, self._interruptible)
            flush_output()
            self._pipe.send(outcome)

    def _install_handlers(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(SOFT_LIMIT_SIGNAL, self._on_soft_limit)
        # These reach the whole process group, and only the parent is to act on them. A handler
        # is used, as ignoring a signal would pass on to the programs that a task starts.
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_stop_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        self._in_task = True
        try:
            if self._stop_signal:  # It may have come just before the task that it is meant for.
                self._on_stop_signal(self._stop_signal, None)
            yield
        finally:
            self._in_task = False

    def _on_soft_limit(self, *_: object) -> None:
        if self._in_task:
            raise SoftTimeLimitExceeded

    def _on_stop_signal(self, number: int, _: object) -> None:
        self._stop_signal = number
        # The parent writes to a busy process only to announce that its signal is meant.
        if self._in_task and self._pipe.is_readable():
            raise SystemExit(128 + number)
