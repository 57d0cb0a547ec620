"""Testing tasks with no broker.

Messages are encoded, run and ended by the worker's own code, so retries, workflows and arguments
that cannot be serialized behave as they do in production. Nothing waits for an ETA.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, cast

from msgspec import structs

from celery_wire.backends.memory import MemoryBackend
from celery_wire.brokers import Broker
from celery_wire.client.app import App
from celery_wire.errors import ConfigurationError, NotRegistered
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.worker.io.effects import Runner, errands_of
from celery_wire.worker.runtime import TaskRuntime


class InProcess:
    """Stands in for the broker and the worker."""

    location = "memory"

    def __init__(self, app: App, eager: bool) -> None:
        self.sent: list[TaskMessage] = []
        self._app = app
        self._eager = eager
        self._running = threading.Lock()
        self._waiting: deque[Delivery] = deque()

    def publish(self, sends: Sequence[Send]) -> None:
        for send in sends:
            route = send.route
            delivery = Delivery(send.message, route.routing_key, route.exchange, route.routing_key)
            self.sent.append(self._app.read(delivery))
            self._waiting.append(delivery)
        if self._eager:
            self.run()

    def run(self) -> None:
        """Run every task that waits, and all that those send."""
        # What is sent meanwhile, by a task or by another thread, is left to whoever is running.
        while self._waiting and self._running.acquire(blocking=False):
            try:
                self._run_waiting()
            finally:
                self._running.release()

    def _run_waiting(self) -> None:
        app, engine = self._app, TaskRuntime()
        policies = {name: task.policy for name, task in app.tasks.items()}
        endings = engine.endings(app, policies, "test")
        execute = engine.executor(app, endings, "test")
        runner = Runner(cast(Broker, self), app.backend, endings)
        while self._waiting:
            delivery = self._waiting.popleft()
            task = app.read(delivery)
            if task.name not in policies:
                _carry_out(runner, endings.failed(task, NotRegistered(task.name), time.time()))
                continue
            if policies[task.name].is_async:
                # In a thread, since the test may have an event loop running in this one.
                with ThreadPoolExecutor(1) as thread:
                    running = execute.run_async(delivery, nullcontext)
                    outcome = thread.submit(asyncio.run, running).result()
            else:
                outcome = execute.run(delivery)
            if outcome.kind == "requeued":
                self._waiting.append(structs.replace(delivery, redelivered=True))
            _carry_out(runner, outcome.effects)

    def broadcast(self, *_: object) -> int:
        return 0

    def close(self) -> None:
        """There is nothing to close."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise ConfigurationError("remote control needs a real broker, and this test has none")


def _carry_out(runner: Runner, effects: Effects) -> None:
    errands = errands_of(effects)
    while errands:
        errands.extendleft(reversed(runner.run(errands.popleft(), time.time()) or ()))


@contextmanager
def in_process(app: App, eager: bool = True) -> Iterator[InProcess]:
    """Within the block, tasks run as they are sent. If not `eager`, when you call `run()`."""
    stand_in = InProcess(app, eager)
    before: dict[str, Any] = {
        name: vars(app).pop(name) for name in ("broker", "backend") if name in vars(app)
    }
    vars(app).update(broker=stand_in, backend=MemoryBackend(app.conf))
    try:
        yield stand_in
    finally:
        del app.broker, app.backend
        vars(app).update(before)
