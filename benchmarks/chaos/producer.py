"""Sending the workload with the app's own library, and keeping what each send was told."""

import itertools
import time
from collections.abc import Callable
from threading import Thread
from typing import Any

import celery

import celery_wire
from benchmarks.chaos.apps import eta_in
from benchmarks.chaos.judge import Call
from benchmarks.chaos.workload import Job, Shape

_SEND_TIMEOUT = 300
_PAUSE_AFTER_ERROR = 0.5


class Producer:
    """Sends jobs from a thread. `disconnect` is called after each send that raises."""

    def __init__(self, app: Any, tasks_a_second: float, disconnect: Callable[[], None]) -> None:
        self.confirmed: list[Call] = []
        self.tasks_sent = 0
        self.errors: list[str] = []
        self._app = app
        self._is_native = isinstance(app, celery_wire.App)
        self._tasks_a_second = tasks_a_second
        self._disconnect = disconnect
        self._thread = Thread()
        self._progressed = time.monotonic()

    def start(self, jobs: list[Job]) -> None:
        self._progressed = time.monotonic()
        self._thread = Thread(target=self._send_all, args=[jobs], daemon=True)
        self._thread.start()

    def has_sent(self, tasks: int) -> bool:
        """Whether so many are confirmed. Raises if the producer is stuck short of that."""
        if self.tasks_sent < tasks and time.monotonic() > self._progressed + _SEND_TIMEOUT:
            raise TimeoutError(f"no send has returned for {_SEND_TIMEOUT} s: {self.errors[-1:]}")
        return self.tasks_sent >= tasks

    def _send_all(self, jobs: list[Job]) -> None:
        if not self._is_native:
            # Celery subscribes to the result of all that it sends, and can hang as it unsubscribes
            # in an outage. Results are read from Redis afterwards instead.
            self._app.backend.result_consumer.consume_from = lambda task_id: None
        for job in jobs:
            next_at = time.monotonic() + len(job.steps) / self._tasks_a_second
            self.confirmed += self._send_until_confirmed(job)
            self.tasks_sent += len(job.steps)
            self._progressed = time.monotonic()
            time.sleep(max(next_at - self._progressed, 0))

    def _send_until_confirmed(self, job: Job) -> list[Call]:
        # The broker may have a send that raised. With new ids, its repeat doubles no task.
        copies = itertools.count()
        while True:
            try:
                return self._send(job, f"{job.shape.value}-{job.number}-{next(copies)}")
            except Exception as error:  # Celery lets the errors of each transport through.
                self.errors.append(repr(error))
                self._disconnect()
                time.sleep(_PAUSE_AFTER_ERROR)

    def _send(self, job: Job, name: str) -> list[Call]:
        now = time.time()
        if job.shape is not Shape.PLAIN:
            ids = tuple(f"{name}-{place}" for place in range(len(job.steps)))
            self._signature(job, ids).apply_async()
            # Each task returns one more than the sum of what it is given.
            return [Call(ids, value=len(ids), sent=now)]
        task = self._app.tasks["step"]
        calls = [(0, step.work, step.retry_countdowns, None) for step in job.steps]
        results = task.delay_many(calls) if self._is_native else [task.delay(*c) for c in calls]
        return [Call((result.id,), value=1, sent=now) for result in results]

    def _signature(self, job: Job, ids: tuple[str, ...]) -> Any:
        eta = eta_in(job.countdown) if job.countdown else None
        is_chord = job.shape is Shape.CHORD
        first_steps = len(ids) - 1 if is_chord else 1
        signatures = []
        for place, (step, task_id) in enumerate(zip(job.steps, ids, strict=True)):
            value = [0] if place < first_steps else []
            signature = self._app.tasks["step"].s(
                *value, step.work, list(step.retry_countdowns), eta and eta.timestamp()
            )
            if not (is_chord and place < first_steps):
                signature.link_error(self._app.tasks["errback"].si(task_id))
            signatures.append(signature.set(task_id=task_id))
        library: Any = celery_wire if self._is_native else celery
        if is_chord:
            return library.chord(signatures[:-1], signatures[-1])
        if job.shape is Shape.CHAIN:
            return library.chain(*signatures)
        return signatures[0].set(eta=eta) if eta else signatures[0]
