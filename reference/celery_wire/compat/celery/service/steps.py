"""Starting and stopping the app's bootsteps, and turning the event loop that they use."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import bootsteps

logger = logging.getLogger(__name__)

# Seconds to wait for a message, and before connecting again.
_WAIT = 1.0


def own_steps(parent: Any) -> list[Any]:
    """The app's own, of those that Celery would start, in its order."""
    return [s for s in parent.steps if s and not type(s).__module__.startswith("celery.worker.")]


class Steps:
    """Consumer steps get a connection of their own, and start again when that is lost."""

    def __init__(self, worker: Any, stop_worker: Callable[[SystemExit], None]) -> None:
        self._stop_worker = stop_worker
        self._worker, self._consumer, self._hub = worker, worker.consumer, worker.hub
        self._of_worker, self._of_consumer = own_steps(worker), own_steps(worker.consumer)
        self._is_ending = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        consumer = self._consumer
        if self._hub:
            self._hub.reset()  # Its poller is the main process's.
        consumer.event_dispatcher = consumer.app.events.Dispatcher(
            consumer.app.connection_for_write(), hostname=consumer.hostname
        )
        self._worker.blueprint.state = consumer.blueprint.state = bootsteps.RUN
        for step in self._of_worker:
            step.start(self._worker)
        self._connect()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if not self._thread or self._is_ending.is_set():
            return
        self._is_ending.set()
        self._thread.join()
        self._worker.blueprint.state = self._consumer.blueprint.state = bootsteps.CLOSE
        _call_each(self._of_worker, "close", self._worker)
        for method in ("close", "stop", "shutdown"):
            _call_each(self._of_consumer[::-1], method, self._consumer)
        _call_each(self._of_worker[::-1], "stop", self._worker)

    def info(self) -> dict[str, Any]:
        """What the steps add to `inspect stats`."""
        parts = [step.info(self._worker) for step in self._of_worker]
        parts += [step.info(self._consumer) for step in self._of_consumer]
        return {name: value for part in parts for name, value in (part or {}).items()}

    def _connect(self) -> None:
        consumer, hub = self._consumer, self._hub
        # Nothing would send its heartbeats while a step's callback runs.
        consumer.connection = connection = consumer.app.connection_for_read(heartbeat=0)
        for step in self._of_consumer:
            step.start(consumer)
        if hub:
            _call_each(self._of_worker, "register_with_event_loop", self._worker, hub)
            if connection.connected:
                connection.register_with_event_loop(hub)

    def _run(self) -> None:
        is_connected = True
        while not self._is_ending.is_set():
            try:
                if not is_connected:
                    self._connect()
                is_connected = True
                self._turn()
            except SystemExit as asked:
                self._stop_worker(asked)
            except Exception:
                logger.exception("A bootstep or its connection has failed, and is started again")
                _call_each(self._of_consumer[::-1], "stop", self._consumer)
                self._consumer.connection.collect()
                if self._hub:
                    self._hub.reset()
                is_connected = False
                self._is_ending.wait(_WAIT)

    def _turn(self) -> None:
        if self._hub:
            self._hub.run_once()
        elif self._consumer.connection.connected:
            with suppress(TimeoutError):
                self._consumer.connection.drain_events(timeout=_WAIT)
        else:
            self._is_ending.wait(_WAIT)


def _call_each(steps: list[Any], method: str, *arguments: Any) -> None:
    for step in steps:
        try:
            getattr(step, method, lambda *_: None)(*arguments)
        except Exception:
            logger.exception("The %s of the bootstep %s failed", method, step.alias)
