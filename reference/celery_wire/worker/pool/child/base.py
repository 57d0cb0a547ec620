"""What the pool processes of every kind share."""

import resource
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

from msgspec import Struct, structs

from celery_wire.brokers.nonblocking import ProcessMarker
from celery_wire.client.attempt import Interruptible
from celery_wire.contexts import contextmanager
from celery_wire.errors import CeleryWireError
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Decoder, Limits
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import read_task
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.settings import Settings
from celery_wire.worker.pool.batch import Permits
from celery_wire.worker.pool.child.subprocesses import Subprocesses
from celery_wire.worker.processes import in_child
from celery_wire.worker.processes.ipc import Pipe

READY = "ready"
# The process cannot go on with its batch.
WITHDRAW = "withdraw"
_NO_EFFECTS = Effects()


class Executor(Protocol):
    """Runs tasks inside a pool process. Neither way of running one raises."""

    soft_limit_error: type[Exception]

    def decoder(self, message: Message, limits: Limits, /) -> Any: ...

    def process_started(self, index: int) -> None: ...

    def process_ending(self) -> None: ...

    def run(
        self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible
    ) -> Outcome: ...

    async def run_async(
        self, delivery: Delivery, task: TaskMessage, interruptible: Interruptible
    ) -> Outcome: ...


class Interrupt(Enum):
    """What the main process asks of a running task."""

    SOFT_LIMIT = auto()
    STOP = auto()


class LimitsPaused(Struct, frozen=True):
    """Asks the main process to stop or restart the clock of a task's time limits."""

    number: int
    is_paused: bool


# Set while a task that has time limits runs, and they are not paused.
_pause_limits: ContextVar[Callable[[bool], None] | None] = ContextVar("pause_limits", default=None)


@contextmanager
def time_limits_paused() -> Iterator[None]:
    """For a wait on the broker or the result backend, which is not the task's own time."""
    if not (pause := _pause_limits.get()):
        yield
        return
    token = _pause_limits.set(None)
    try:
        pause(True)
        yield
    finally:
        pause(False)
        _pause_limits.reset(token)


def decode(
    delivery: Delivery, limits: Limits, decoder: Decoder
) -> tuple[Delivery, TaskMessage] | Outcome:
    """The whole delivery and its task, or the outcome of a body that cannot be read."""
    delivery = envelope.opened(delivery, limits)
    try:
        return delivery, read_task(delivery.message, limits, decoder)
    except CeleryWireError as error:
        return Outcome("malformed", error=error.with_traceback(None))


class PoolChild:
    """The life of a pool process. Each kind of pool supplies `serve`."""

    def __init__(
        self,
        pipe: Pipe,
        permits: Permits,
        executor: Executor,
        settings: Settings,
        marker: ProcessMarker | None,
    ) -> None:
        self._marker = marker
        self._pipe = pipe
        self._permits = permits
        self._executor = executor
        self._limits = settings.limits
        self._memory_limit = settings.worker_max_memory_per_child

    def run(self, index: int) -> None:
        in_child.handle_signals(self.on_signal)
        self.start(index)
        self.serve()
        self._executor.process_ending()

    def start(self, index: int) -> None:
        self._executor.process_started(index)
        leave_if_forked()
        self._pipe.send(READY)

    def serve(self) -> None:
        """Run tasks until the main process closes the pipe. Any that still run are then stopped."""
        raise NotImplementedError

    def on_signal(self, number: int, frame: object) -> None:
        """Only the main process acts on a request to stop."""

    def _execute(self, delivery: Delivery, interruptible: Interruptible) -> Outcome:
        decoded = decode(delivery, self._limits, self._executor.decoder)
        return (
            decoded if isinstance(decoded, Outcome) else self._executor.run(*decoded, interruptible)
        )

    def _execute_with_limits(
        self, number: int, delivery: Delivery, interruptible: Interruptible
    ) -> Outcome:
        token = _pause_limits.set(partial(self._pause, number, threading.get_ident()))
        try:
            return self._execute(delivery, interruptible)
        finally:
            _pause_limits.reset(token)

    def _pause(self, number: int, thread: int, is_paused: bool) -> None:
        # A thread or a process that the task has started can have a copy of its context.
        if threading.get_ident() == thread and not in_child.is_forked_by_app:
            self._pipe.send(LimitsPaused(number, is_paused))

    def _answer(self, number: int, outcome: Outcome) -> None:
        leave_if_forked()
        in_child.flush_output()
        is_too_large = self._memory_limit is not None and _peak_kib() > self._memory_limit
        self._pipe.send((number, _pack_outcome(outcome), is_too_large))


def _pack_outcome(outcome: Outcome) -> Outcome | tuple[str, float]:
    """A success with nothing to store goes as a tuple, which pickles eight times as fast."""
    if outcome.kind == "succeeded" and outcome.effects == _NO_EFFECTS:
        return outcome.summary, outcome.runtime
    return structs.replace(outcome, effects=outcome.effects.packed())


def unpack_outcome(packed: Outcome | tuple[str, float]) -> Outcome:
    if isinstance(packed, Outcome):
        return packed
    return Outcome("succeeded", summary=packed[0], runtime=packed[1])


def leave_if_forked(error: BaseException | None = None) -> None:
    """A process that a task has forked ends where the task's code does, as in a plain script."""
    if in_child.is_forked_by_app:
        in_child.leave(in_child.exit_status(error))


@contextmanager
def tasks_own_code() -> Iterator[Subprocesses]:
    """The Interruptible of a pool that cannot interrupt. Those of the others build on it."""
    subprocesses = Subprocesses()
    subprocesses.open_in_context()
    try:
        yield subprocesses
    except BaseException as error:
        leave_if_forked(error)
        raise
    finally:
        subprocesses.release()
    leave_if_forked()


@contextmanager
def dying_on_error() -> Iterator[None]:
    """The main process would wait for a lost answer for ever, but it does notice a death."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        in_child.leave(1)


def _peak_kib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak
