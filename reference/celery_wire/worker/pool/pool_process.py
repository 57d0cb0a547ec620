"""One pool process as the main process sees it: what it runs, and how a task of it is stopped."""

import asyncio
import logging
import signal
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.batch import Permits
from celery_wire.worker.pool.child.base import (
    READY,
    WITHDRAW,
    Interrupt,
    LimitsPaused,
    unpack_outcome,
)
from celery_wire.worker.pool.kinds import PoolKind
from celery_wire.worker.pool.time_limits import GRACE, Run
from celery_wire.worker.processes.children import Child
from celery_wire.worker.processes.in_child import SOFT_LIMIT_SIGNAL

logger = logging.getLogger(__name__)

# If no task of a batch ends for this many seconds, the rest of it is withdrawn.
_BATCH_TIMEOUT = 0.01
# While more than this many tasks of a batch are left, its answers are read this many seconds apart.
_LONG_BATCH, _READ_INTERVAL = 24, 0.001


class PoolListener(Protocol):
    """Is told what becomes of the tasks that a pool has been given."""

    def began(self, claim: Claim) -> None:
        """Its process has reached a task of a batch."""

    def withdrawn(self, claims: Sequence[Claim]) -> None:
        """These were in a batch, and will not start."""

    def finished(self, claim: Claim, outcome: Outcome) -> None: ...

    def soft_limit_passed(self, claim: Claim) -> None: ...

    def timed_out(self, claim: Claim) -> None: ...

    def process_died(self, claims: Sequence[Claim], cause: str, is_shared: bool) -> None: ...

    def pool_changed(self) -> None:
        """A process has become ready, or has ended."""


class PoolProcess:
    """It gets no task, and so no time limit starts, until it has said that it is ready."""

    def __init__(
        self, child: Child, index: int, kind: PoolKind, permits: Permits, listener: PoolListener
    ) -> None:
        self.child = child
        self.index = index
        self.is_ready = False
        # A process that is retiring gets no more tasks, and leaves once it has none.
        self.is_retiring = False
        self.served = 0
        self.runs: dict[int, Run] = {}
        self._kind = kind
        self._permits = permits
        self._listener = listener
        # What it has been sent to run after its present task.
        self._batch: deque[Claim] = deque()
        self._batch_timer: asyncio.TimerHandle | None = None
        self._start_timers: list[asyncio.TimerHandle] = []
        self._must_kill_leftovers = False
        self._warned_of: set[str] = set()
        child.on_value = self._on_value

    def start(self, claim: Claim) -> None:
        self._send_tasks([claim])

    def start_batch(self, claims: Sequence[Claim], marks: dict[int, Any]) -> None:
        """`marks` has, by position, what the process needs to mark a task."""
        first, *rest = claims
        if rest:
            self._batch.extend(rest)
            self._permits.issue(len(rest))
        self._send_tasks(claims, marks)
        if self._batch_timer is None:  # One timer serves batch after batch, as each is costly.
            self._watch_batch(None)
        self._listener.began(first)

    def withdraw(self) -> None:
        """Take back the tasks of its batch that it has not reached."""
        if self._batch and (count := self._permits.take(len(self._batch))):
            self._listener.withdrawn([self._batch.pop() for _ in range(count)])

    def retire(self) -> None:
        self.is_retiring = True
        self.withdraw()
        if not self.runs:
            self.child.close_pipe()
        if not self.is_ready and self._kind.is_replaceable:  # Its start hook may never return.
            self.unless_ready_after(GRACE, self.kill)

    def unless_ready_after(self, seconds: float, callback: Callable[[], None]) -> None:
        self._start_timers.append(asyncio.get_running_loop().call_later(seconds, callback))

    def kill(self) -> None:
        self.is_retiring = True
        self.child.kill()

    def abandon(self) -> None:
        runs, self.runs, self._batch = list(self.runs.values()), {}, deque()
        for run in runs:
            run.end()
        if runs:
            self.child.on_value = lambda _: None
            if self._kind.interrupts == "signal":
                self._unwind()
            else:
                self.kill()
        self.retire()

    def _unwind(self) -> None:
        """As under Celery, the task gets SystemExit first, so that it can release its locks."""
        self._must_kill_leftovers = True
        self.child.note_descendants()
        self.child.close_pipe()  # This tells the process that the signal is meant for its task.
        self.child.signal(signal.SIGTERM)
        self._start_timers.append(asyncio.get_running_loop().call_later(GRACE, self.kill))

    def number_of(self, claim: Claim) -> int | None:
        return next((number for number, run in self.runs.items() if run.claim is claim), None)

    def interrupt(self, number: int, signal_number: int) -> None:
        """Does nothing if the task has ended, so that a signal cannot hit the next (CTRL-038)."""
        self.withdraw()
        # What is left of the batch has been reached, which means that this task has ended.
        if self._batch or number not in self.runs or self._kind.interrupts == "none":
            return
        is_soft, by_signal = signal_number == SOFT_LIMIT_SIGNAL, self._kind.interrupts == "signal"
        if not is_soft and self._kind.is_replaceable:
            self.runs[number].start_grace(self.kill)
        if not by_signal:
            self.child.send((number, Interrupt.SOFT_LIMIT if is_soft else Interrupt.STOP, False))
        elif is_soft:
            self.child.signal(signal_number)
        elif signal_number == signal.SIGKILL:
            self.kill()
        else:
            self.is_retiring = self._must_kill_leftovers = True
            self.child.note_descendants()
            self.child.send((number, Interrupt.STOP, False))
            self.child.signal(signal_number)

    def exited(self, cause: str) -> None:
        self._cancel_start_timers()
        if self.runs or self._must_kill_leftovers or not self.is_ready:
            self.child.kill()
        runs, self.runs = list(self.runs.values()), {}
        batch, self._batch = list(self._batch), deque()
        self._listener.withdrawn(batch)
        for run in runs:
            run.end()
            if run.has_timed_out:
                self._listener.timed_out(run.claim)
        if died := [run.claim for run in runs if not run.has_timed_out]:
            self._listener.process_died(died, cause, self._kind.shared)

    def _send_tasks(self, claims: Sequence[Claim], *marks: dict[int, Any]) -> None:
        has_limits = any(claim.time_limit or claim.soft_time_limit for claim in claims)
        deliveries = [claim.delivery for claim in claims]
        self.child.send((self._begin(claims[0]), deliveries, has_limits, *marks))

    def _begin(self, claim: Claim) -> int:
        self.served = number = self.served + 1
        run = self.runs[number] = Run(claim)
        if not (claim.time_limit or claim.soft_time_limit):
            return number
        if self._kind.interrupts == "none":
            if claim.task.name not in self._warned_of:
                self._warned_of.add(claim.task.name)
                logger.warning("Task %s: the %s pool has no time limits", claim, self._kind.name)
        else:
            run.start_limits(
                partial(self._on_soft_limit, number), partial(self._on_hard_limit, number)
            )
        return number

    def _watch_batch(self, served_before: int | None) -> None:
        self._batch_timer = None
        if served_before == self.served:
            self.withdraw()
        elif self._batch:
            later = asyncio.get_running_loop().call_later
            self._batch_timer = later(_BATCH_TIMEOUT, self._watch_batch, self.served)

    def _on_soft_limit(self, number: int) -> None:
        self._listener.soft_limit_passed(self.runs[number].claim)
        self.interrupt(number, SOFT_LIMIT_SIGNAL)

    def _on_hard_limit(self, number: int) -> None:
        self.runs[number].has_timed_out = True
        self.interrupt(number, signal.SIGKILL)

    def _cancel_start_timers(self) -> None:
        while self._start_timers:
            self._start_timers.pop().cancel()

    def _on_value(self, value: Any) -> None:
        if value == READY:
            self.is_ready = True
            self._cancel_start_timers()
            return self._listener.pool_changed()
        if value == WITHDRAW:
            return self.withdraw()
        if type(value) is LimitsPaused:
            run = self.runs[value.number]
            return run.pause_limits() if value.is_paused else run.resume_limits()
        number, packed, is_too_large = value
        outcome = unpack_outcome(packed)
        run = self.runs.pop(number)
        run.end()
        self.is_retiring |= is_too_large and self._kind.is_replaceable
        if run.has_timed_out and outcome.kind != "succeeded":
            self._listener.timed_out(run.claim)
        else:
            self._listener.finished(run.claim, outcome)
        if self._batch:
            self._begin(claim := self._batch.popleft())
            self._listener.began(claim)
            if len(self._batch) > _LONG_BATCH:
                self.child.read_later(_READ_INTERVAL)
        if self.is_retiring:
            self.retire()
            self._listener.pool_changed()
        return None
