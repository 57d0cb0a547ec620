"""One side's monitor follows the other side's worker."""

import time

from celery_conform.against.pair import Pair
from celery_conform.against.planning import case
from celery_conform.against.probe import Task
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import HOLD, raises, returns
from celery_conform.wire.messages import Fields

SEND_AGAIN_SECONDS = 0.3


def _ask(pair: Pair, op: str, **fields: str | None) -> Fields:
    return pair.ask(pair.client, "monitor", op, **fields)


def _start_monitor(pair: Pair) -> None:
    """A library can say that it is ready before the broker has its subscription."""
    _ask(pair, "events")  # Drops those of earlier cases.

    def has_an_event() -> bool:
        pair.runs(pair.send(label="a task for the monitor to see"))
        time.sleep(SEND_AGAIN_SECONDS)
        return any("uuid" in event for event in _ask(pair, "events")["events"])

    worker = pair.worker.role("worker")
    pair.until(has_an_event, f"{pair.client.role('monitor')} got no task event from {worker}")


def _shows(pair: Pair, task: Task, state: str) -> None:
    monitor = pair.client.role("monitor")
    seen = []

    def is_shown() -> bool:
        known = _ask(pair, "task", id=task.id)
        step = f"{monitor} showed {task.label} as {known['state']}, with the name {known['name']}"
        if step not in seen:
            seen.append(step)
            pair.note(step)
        return bool(known["state"] == state and known["name"] == PROBE_TASK)

    pair.until(
        is_shown,
        f"{pair.worker.role('worker')} ran {task.label}, but {monitor} did not show it as {state} "
        f"with the name {PROBE_TASK}",
    )


@case(monitor=[], worker=["events"])
def shows_the_state_of_each_task(pair: Pair) -> None:
    _start_monitor(pair)
    for answer, state in ((returns("value"), "SUCCESS"), (raises("out of stock"), "FAILURE")):
        task = pair.send(HOLD)
        pair.runs(task)
        _shows(pair, task, "STARTED")
        pair.release(task, answer)
        _shows(pair, task, state)


@case(monitor=[], worker=["events"])
def shows_each_of_many_tasks(pair: Pair) -> None:
    """Tasks that run back to back make a worker send several events in one batch."""
    _start_monitor(pair)
    busy = pair.send(HOLD, label="a long task")
    pair.runs(busy)
    tasks = [pair.send(label=f"task {number}") for number in range(1, 11)]
    pair.release(busy, returns(None))
    for task in tasks:
        pair.runs(task)
        _shows(pair, task, "SUCCESS")


@case(monitor=[], worker=["heartbeats"])
def shows_the_worker_as_alive(pair: Pair) -> None:
    pair.until(
        lambda: _ask(pair, "worker", name=pair.worker.node)["alive"],
        f"{pair.worker.role('worker')} was running, but {pair.client.role('monitor')} did not "
        "show it as alive",
    )
