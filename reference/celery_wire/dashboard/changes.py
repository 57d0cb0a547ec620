"""Counting and carrying out changes in threads of their own, so that no request waits long."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from celery_wire.brokers.base import StopReview
from celery_wire.dashboard.actions import Actions
from celery_wire.dashboard.change import Change, Phase
from celery_wire.dashboard.rows import Row
from celery_wire.errors import CeleryWireError

logger = logging.getLogger(__name__)

_MOST_KEPT = 50
# A request waits this many seconds for its work, so that quick work needs no page of progress.
_PATIENCE = 1.0


class Changes:
    """The latest changes, by id."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._changes: dict[str, Change] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def get(self, change_id: str) -> Change | None:
        return self._changes.get(change_id)

    def running(self) -> list[Change]:
        with self._lock:
            return [change for change in self._changes.values() if change.phase == "running"]

    def propose(self, change: Change, chosen: Sequence[Row] = ()) -> None:
        with self._lock:
            for old in list(self._changes.values())[:-_MOST_KEPT]:
                if old.phase != "running":
                    self._changes.pop(old.id).should_stop = True
            self._changes[change.id] = change
        self._start(change, lambda: self._actions.prepare(change, chosen), "proposed")

    def confirm(self, change: Change) -> None:
        """A second confirmation does nothing."""
        with self._lock:
            if change.phase != "proposed":
                return
            change.phase, change.read, change.notes = "running", 0, []
        self._start(change, lambda: self._actions.carry_out(change), "done")

    def stop(self, change: Change) -> None:
        with self._lock:
            if change.phase != "done":
                change.should_stop = True
            if change.phase == "proposed":
                change.phase, change.notes = "done", []
                change.targets.clear()

    def close(self) -> None:
        """Let each change stop between two tasks."""
        for change in list(self._changes.values()):
            self.stop(change)
        for thread in self._threads:
            thread.join()

    def _start(self, change: Change, work: Callable[[], None], then: Phase) -> None:
        def run() -> None:
            try:
                with suppress(StopReview):
                    work()
            except CeleryWireError as error:
                change.error = str(error)
            except Exception as error:
                logger.exception("A change has failed")
                change.error = repr(error)
            with self._lock:
                change.phase = "done" if change.error or change.should_stop else then
            if change.phase == "done":
                change.targets.clear()

        thread = threading.Thread(target=run, daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.join(_PATIENCE)
