"""What the main process can ask of a Celery app's service child, beside backend calls."""

import atexit
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import signals
from celery.worker import state
from celery.worker.heartbeat import Heart

from celery_wire.client.app import App
from celery_wire.compat.celery import children, decoding
from celery_wire.compat.celery.service import panel
from celery_wire.compat.celery.service.late_tasks import LateTasks
from celery_wire.compat.celery.service.requests import Requests
from celery_wire.compat.celery.service.state import Ask, Snapshot, WorkerState
from celery_wire.compat.celery.service.steps import Steps
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.text import brief
from celery_wire.worker.processes.in_child import exit_status, is_handled_by_app
from celery_wire.worker.service.hooks import CUSTOM_COMMAND

logger = logging.getLogger(__name__)


class ServiceCalls:
    """It is made before any fork, and used in the service child or the app's process."""

    def __init__(self, worker: Any, app: App) -> None:
        self._worker = worker
        self._app, self._limits = app, app.limits
        self._first_pid = os.getpid()
        self._steps = Steps(worker, self.stop_worker)
        self._has_started = self._has_stopped = False
        self._heart: Heart | None = None

    def in_turn(self) -> dict[str, Callable[..., Any]]:
        requests = Requests(self._worker.consumer, self._limits)
        calls: list[Callable[..., Any]] = [
            *(self.start, self.update, self.heartbeat, self.shutting_down, self._steps.info),
            *(requests.receive, requests.started, requests.timed_out, requests.returned),
            *(requests.lost, requests.settled, requests.refused),
        ]
        command = partial(panel.run_command, self._worker.consumer)
        return {each.__name__: each for each in calls} | {CUSTOM_COMMAND: command}

    def side_by_side(self) -> dict[str, Callable[..., Any]]:
        """A ping is answered whatever a hook is doing."""
        return {
            "command_as_json": partial(decoding.command_as_json, limits=self._limits),
            "command_from_json": decoding.command_from_json,
        }

    def process_started(self, ask: Ask) -> None:
        self._is_in_pool = os.getpid() == self._first_pid
        if not self._is_in_pool:
            children.drop_inherited_connections()
            atexit._clear()  # The first process runs those that were registered before the fork.
        self._ask, self._state = ask, WorkerState(self._worker, ask)
        late_tasks = LateTasks(self._worker, self._app, ask, self._is_in_pool)
        self._worker.consumer.update_strategies = late_tasks.update_strategies

    def stop_worker(self, asked: SystemExit) -> None:
        self._ask("shutdown", {"status": exit_status(asked)})

    def start(self) -> None:
        """It is called again and again, so that a child that replaces another starts too."""
        if self._has_started:
            return
        self._has_started = True
        try:
            self._steps.start()
        except Exception as error:
            logger.exception("A bootstep has failed")
            raise ConfigurationError(f"a bootstep could not be started: {brief(error)}") from None
        if self._is_in_pool:  # As Celery's consumer does, so a bootstep can register a task.
            self._worker.consumer.update_strategies()
        signals.worker_ready.send(sender=self._worker.consumer)

    def update(self, snapshot: Snapshot) -> None:
        self._state.update(snapshot)
        for code in (state.should_stop, state.should_terminate):
            if code is not None and code is not False:
                self.stop_worker(SystemExit(0 if code is True else code))

    def heartbeat(self, interval: float) -> None:
        eventer = self._worker.consumer.event_dispatcher
        self._heart = self._heart or Heart(self._worker.timer, eventer, interval)
        signals.heartbeat_sent.send(sender=self._heart)

    def shutting_down(self, number: int, is_cold: bool) -> None:
        how = {"sig": signal.Signals(number).name, "how": "Cold" if is_cold else "Warm"}
        exitcode = int(is_cold or number == signal.SIGINT)
        signals.worker_shutting_down.send(sender=self._worker.hostname, exitcode=exitcode, **how)
        # The app has set its handler here, taking this process for the one that gets the signal.
        if not self._is_in_pool and is_handled_by_app(number):
            signal.raise_signal(number)

    def stop(self) -> None:
        self._has_stopped = True
        self._steps.stop()
        self._worker.app.loader.shutdown_worker()
        signals.worker_shutdown.send(sender=self._worker)

    def process_ending(self) -> None:
        self._steps.stop()
        children.flush_telemetry()
        if self._has_stopped:  # And not merely replaced by another process.
            children.run_exit_handlers()
