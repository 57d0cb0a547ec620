"""One task at a time, in the main thread, where a signal can interrupt it."""

from collections.abc import Iterator
from contextlib import contextmanager

from celery_wire.worker.pool.child.base import Host, Interrupt
from celery_wire.worker.pool.process import SOFT_LIMIT_SIGNAL


class PreforkHost(Host):
    _in_task = False
    _stop_signal: int | None = None

    def serve(self) -> None:
        while order := self._next_order():
            first, work = order
            if isinstance(work, Interrupt):  # The notice of a signal that came too late.
                return
            line = work if isinstance(work, list) else [work]
            for number, delivery in enumerate(line, first):
                outcome = self._execute.run(delivery, self._interruptible)
                # The ticket comes first: once it has the answer, the parent may issue new ones.
                goes_on = delivery is not line[-1] and self._tickets.take()
                self._answer(number, outcome)
                if not goes_on:
                    break

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        self._in_task = True
        try:
            if self._stop_signal:  # It may have come just before the task that it is meant for.
                self._on_signal(self._stop_signal, None)
            yield
        finally:
            self._in_task = False

    def _on_signal(self, number: int, _: object) -> None:
        if number == SOFT_LIMIT_SIGNAL:
            if self._in_task:
                raise self._execute.soft_limit_error
            return
        self._stop_signal = number
        # The parent writes to a busy process only to announce that its signal is meant.
        if self._in_task and self._pipe.is_readable():
            raise SystemExit(128 + number)
