"""One task at a time, in the main thread, where a signal can interrupt it."""

from collections.abc import Mapping
from typing import Any, Self

from celery_wire.protocol.message import Delivery
from celery_wire.worker.pool.child.base import WITHDRAW, Interrupt, PoolChild, leave_if_forked
from celery_wire.worker.pool.child.subprocesses import Subprocesses, track_subprocesses
from celery_wire.worker.processes.in_child import SOFT_LIMIT_SIGNAL


class PreforkChild(PoolChild):
    """A process of the prefork and solo pools. Entering it marks the task's own code."""

    _in_task = False
    _stop_signal: int | None = None

    def serve(self) -> None:
        self._subprocesses = Subprocesses()
        track_subprocesses(only=self._subprocesses)
        while order := self._pipe.receive():
            if isinstance(order[1], Interrupt):  # The notice of a signal that came too late.
                return
            self._run_in_turn(*order)

    def _run_in_turn(
        self,
        first: int,
        deliveries: list[Delivery],
        has_limits: bool,
        marks: Mapping[int, Any] = {},
    ) -> None:
        for following, delivery in enumerate(deliveries, 1):
            number = first + following - 1
            marker = self._marker if following in marks else None
            if marker and marks[following]:
                marker.send(marks[following])
            if has_limits:
                outcome = self._execute_with_limits(number, delivery, self._interruptible)
            else:
                outcome = self._execute(delivery, self._interruptible)
            leave_if_forked()
            goes_on = following < len(deliveries)
            if marker and not (marks[following] and marker.is_confirmed()):
                goes_on = False
                self._pipe.send(WITHDRAW)
            # The permit comes first: once it has the answer, the parent may issue new ones.
            goes_on = goes_on and self._permits.take() > 0
            self._answer(number, outcome)
            if not goes_on:
                return

    def _interruptible(self) -> Self:
        return self

    def __enter__(self) -> None:
        # The signal may have come just before the task that it is meant for.
        if self._stop_signal and self._pipe.is_readable():
            raise SystemExit(128 + self._stop_signal)
        self._in_task = self._subprocesses.is_open = True

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._in_task = False
        leave_if_forked(error)
        if self._stop_signal and self._pipe.is_readable():
            self._subprocesses.kill()
        self._subprocesses.release()

    def on_signal(self, number: int, frame: object) -> None:
        if number == SOFT_LIMIT_SIGNAL:
            if self._in_task:
                raise self._executor.soft_limit_error
            return
        self._stop_signal = number
        # The main process writes to a busy process only to say that its signal is meant for the
        # task. Any other came from a service manager, and the task is to finish (SAFE-003).
        if self._in_task and self._pipe.is_readable():
            raise SystemExit(128 + number)
