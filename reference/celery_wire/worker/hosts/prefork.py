"""One task at a time, in the main thread, where a signal can interrupt it."""

from collections.abc import Iterator
from contextlib import contextmanager

from celery_wire.worker.hosts.base import Host, Interrupt
from celery_wire.worker.process import SOFT_LIMIT_SIGNAL


class PreforkHost(Host):
    _in_task = False
    _stop_signal: int | None = None

    def serve(self) -> None:
        while order := self._next_order():
            number, delivery = order
            if isinstance(delivery, Interrupt):  # The notice of a signal that came too late.
                return
            self._answer(number, self._execute.run(delivery, self._interruptible))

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
