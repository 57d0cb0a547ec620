"""What all hosts share."""

import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from typing import Any, Protocol

from celery_wire.protocol.message import Delivery
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.pool.batch import Tickets
from celery_wire.worker.pool.ipc import Pipe
from celery_wire.worker.pool.process import HANDLED_SIGNALS, flush_output

# Marks the stretch in which an exception may be raised into the task.
Interruptible = Callable[[], AbstractContextManager[None]]


class Execute(Protocol):
    """Runs tasks inside a pool process. Neither way of running one raises."""

    soft_limit_error: type[Exception]

    def process_started(self, index: int) -> None: ...

    def process_ending(self) -> None: ...

    def run(self, delivery: Delivery, interruptible: Interruptible = nullcontext) -> Outcome: ...

    async def run_async(self, delivery: Delivery, interruptible: Interruptible) -> Outcome: ...


class Interrupt(Enum):
    SOFT_LIMIT = auto()
    STOP = auto()


class Host:
    def __init__(
        self, pipe: Pipe, tickets: Tickets, execute: Execute, memory_limit: int | None
    ) -> None:
        self._pipe = pipe
        self._tickets = tickets
        self._execute = execute
        self._memory_limit = memory_limit
        _finish_patching()
        # A handler, as ignoring a signal would pass on to the programs that a task starts.
        for number in HANDLED_SIGNALS:
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)

    def serve(self) -> None:
        """Until the parent closes the pipe."""
        raise NotImplementedError

    def _on_signal(self, number: int, _: object) -> None:
        pass

    def _next_order(self) -> tuple[int, Any] | None:
        try:
            order: tuple[int, Any] = self._pipe.receive()
        except (EOFError, ConnectionError):
            return None
        return order

    def _answer(self, number: int, outcome: Outcome) -> None:
        flush_output()
        is_too_large = self._memory_limit is not None and _peak_kib() > self._memory_limit
        self._pipe.send((number, outcome, is_too_large))


@contextmanager
def dying_on_error() -> Iterator[None]:
    """The parent would wait for a lost answer for ever. A death is something that it notices."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _finish_patching() -> None:
    """Beside the gevent pool, the process of the `async def` tasks is patched too."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        sys.modules["gevent"].reinit()  # Or its hub would share the parent's poller.
        # The parent left these alone, since it watches its own children.
        monkey.patch_os()
        monkey.patch_subprocess()


def _peak_kib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak
