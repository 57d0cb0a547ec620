"""Testing tasks with no broker.

The worker's own core and executor do the work. So retries, workflows, expiry and arguments that
cannot be serialized behave as they do in production. Nothing waits for an ETA or a rate limit.
"""

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from msgspec import structs

from celery_wire.backends.memory import AsyncMemoryBackend, MemoryBackend
from celery_wire.backends.nonblocking import Publish
from celery_wire.brokers.nonblocking import inline
from celery_wire.client.app import App
from celery_wire.concurrency import run_in_thread
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.intake import full_intake
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Send
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import Action, Disposition, Settle, Step
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim
from celery_wire.worker.facilities import Facilities
from celery_wire.worker.pool.child.base import decode
from celery_wire.worker.runtime import NativeRuntime

T = TypeVar("T")


class _MemoryRuntime(NativeRuntime):
    """The native runtime, with results in memory."""

    def __init__(self, app: App, backend: MemoryBackend) -> None:
        super().__init__(app)
        self._backend = AsyncMemoryBackend(backend)

    def open_backend(self, publish: Publish) -> tuple[AsyncMemoryBackend, AsyncMemoryBackend]:
        return self._backend, self._backend


class InProcess:
    """Stands in for the broker, and performs the core's actions in the caller's thread."""

    location = "memory"

    def __init__(self, app: App, backend: MemoryBackend, eager: bool) -> None:
        self.sent: list[TaskMessage] = []
        """Every task that has been sent, in order."""
        self._app = app
        self._eager = eager
        self._running = threading.Lock()
        self._waiting: deque[Delivery] = deque()
        self._now = 0.0
        self._core = core = Core({}, app.limits, app.conf.task_max_attempts)
        runtime = _MemoryRuntime(app, backend)
        self._executor = runtime.executor("test", core.policies)
        facilities = Facilities(self._publish, inline, _once, _once, lambda *_: None)
        self._outcomes = runtime.outcome_store(core.policies, facilities)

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
        core, conf = self._core, self._app.conf
        for name, task in self._app.tasks.items():
            core.set_policy(name, structs.replace(task.policy, interval=0))
        while self._waiting:
            delivery = self._waiting.popleft()
            # In place of waiting for an ETA, the task is looked at as if that time had come.
            eta = full_intake(delivery, conf.limits).task.eta
            self._now = max(time.time(), eta.timestamp() if eta else 0)
            self._perform(core.received(delivery, self._now))
            while actions := core.dispatch(1, self._now, free_async=1):
                self._perform(actions)

    def _perform(self, actions: Sequence[Action]) -> None:
        core, now = self._core, self._now
        for action, claim in actions:
            if isinstance(action, Settle):
                self._settle(claim, action)
            elif action is Step.DECODE:
                self._perform(
                    core.decoded(claim, full_intake(claim.delivery, self._app.limits), now)
                )
            elif action is Step.CHECK:
                self._perform(core.checked(claim, has_succeeded=False, counted=0, now=now))
            elif action is Step.MARK:
                self._perform(core.marked(claim, is_ours=True, now=now))
            elif action is Step.START:
                self._perform(core.finished(claim, self._execute(claim)))

    def _execute(self, claim: Claim) -> Outcome:
        if isinstance(
            decoded := decode(claim.delivery, self._app.limits, self._executor.decoder), Outcome
        ):
            return decoded
        if not claim.is_async:
            return self._executor.run(*decoded, nullcontext)
        return run_in_thread(self._executor.run_async(*decoded, nullcontext))

    def _settle(self, claim: Claim, settle: Settle) -> None:
        if settle.store:
            _complete(self._outcomes.store(claim, settle.store, skip_refused=False))
        if settle.disposition is Disposition.RESTORE:
            self._waiting.append(structs.replace(claim.delivery, redelivered=True))
        self._core.settled(claim, settle.disposition)

    async def _publish(self, sends: Sequence[Send]) -> None:
        self.publish(sends)

    def broadcast(self, *_: object) -> int:
        return 0

    def close(self) -> None:
        """There is nothing to close."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise ConfigurationError("remote control needs a real broker, and this test has none")


async def _once(step: Callable[[], Awaitable[T]], refusals: float = 0) -> T:
    return await step()


def _complete(coroutine: Coroutine[Any, Any, None]) -> None:
    """Nothing in memory ever waits, so one step runs the coroutine to its end."""
    with suppress(StopIteration):
        coroutine.send(None)
        raise AssertionError("a step in memory has tried to wait")


@contextmanager
def in_process(app: App, eager: bool = True) -> Iterator[InProcess]:
    """Within the block, tasks run as they are sent. If not `eager`, when you call `run()`."""
    app.import_tasks()
    before: dict[str, Any] = {
        name: vars(app).pop(name) for name in ("broker", "backend") if name in vars(app)
    }
    was_in_process, app._is_in_process = app._is_in_process, True
    try:
        vars(app)["backend"] = backend = MemoryBackend(app.conf)
        vars(app)["broker"] = stand_in = InProcess(app, backend, eager)
        yield stand_in
    finally:
        del app.broker, app.backend
        app._is_in_process = was_in_process
        vars(app).update(before)
