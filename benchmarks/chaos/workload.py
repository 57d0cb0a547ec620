"""The task that both libraries' workers run, and the sending of it by Celery."""

import random
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from benchmarks.chaos.record import Run, Send
from tests.support.journal import Journal

# What an app's module needs, after the prelude of `Project.app`.
SOURCE = "from benchmarks.chaos import workload\nworkload.register(app, journal)"
_SEND_TIMEOUT = 180


@dataclass(frozen=True)
class PlannedTask:
    """A task to send: how long it works, when it is due, and when it retries."""

    id: str
    work: float
    countdown: float | None
    retry_countdowns: list[float]


def draw_tasks(chance: random.Random, count: int) -> list[PlannedTask]:
    return [
        PlannedTask(
            id=f"chaos-{number}",
            work=chance.uniform(0, 0.008),
            countdown=chance.uniform(0.1, 5) if chance.random() < 0.2 else None,
            retry_countdowns=[
                chance.uniform(0, 1) for _ in range(chance.choices([0, 1, 2], [90, 8, 2])[0])
            ],
        )
        for number in range(count)
    ]


def register(app: Any, journal: Journal) -> None:
    def chaos(self: Any, work: float, retry_countdowns: list[float], due: float | None) -> None:
        request, began = self.request, time.time()
        run = {
            "task": request.id,
            "retries": request.retries,
            "worker": request.hostname,
            "redelivered": bool(request.delivery_info.get("redelivered")),
            "due": due,
            "began": began,
        }
        journal.record("began", **run)
        time.sleep(work)
        is_last = request.retries == len(retry_countdowns)
        journal.record("finished" if is_last else "retried", **run)
        if not is_last:
            due, eta = _due_in(retry_countdowns[request.retries])
            raise self.retry(args=[work, retry_countdowns, due], eta=eta)

    app.task(name="chaos", bind=True)(chaos)


def send(producer: Any, task: PlannedTask) -> list[Send]:
    """Send until a call returns, and return every call."""
    due, eta = _due_in(task.countdown) if task.countdown else (None, None)
    arguments = [task.work, task.retry_countdowns, due]
    calls: list[Send] = []
    deadline = time.monotonic() + _SEND_TIMEOUT
    while True:
        began = time.time()
        try:
            producer.send_task("chaos", arguments, task_id=task.id, eta=eta, retry=False)
            return [*calls, Send(task.id, began, time.time())]
        except Exception:  # Celery lets the errors of each transport through.
            if time.monotonic() > deadline:
                raise
            calls.append(Send(task.id, began, time.time()))
            time.sleep(0.25)


def read_runs(journal: Journal) -> list[Run]:
    ends = {
        (end["pid"], end["began"]): end["time"]
        for end in (*journal.runs("retried"), *journal.runs("finished"))
    }
    runs = []
    for facts in journal.runs("began"):
        last_seen = facts.pop("time")
        runs.append(Run(**facts, ended=ends.get((facts["pid"], facts["began"]), last_seen)))
    return runs


def read_finished(journal: Journal) -> set[str]:
    return {end["task"] for end in journal.runs("finished")}


def _due_in(seconds: float) -> tuple[float, datetime]:
    eta = datetime.fromtimestamp(time.time() + seconds, UTC)
    return eta.timestamp(), eta
