"""The native app of the reference."""

import asyncio
import time
from typing import Any

from benchmarks.speed.apps import BACKEND, BROKER, EVENTS, work
from benchmarks.speed.apps.coroutines import rate_of_coroutines
from celery_wire import App, chain, chord, group

CHAIN_LENGTH = 5
CHORD_SIZE = 20

app = App("bench", BROKER, BACKEND, worker_send_task_events=EVENTS)
task = app.task(name="work")(work)


def send(count: int, *args: Any) -> None:
    for _ in range(count):
        task.delay(*args)


def send_batch(count: int, *args: Any) -> None:
    task.delay_many([args] * count)


def send_group(count: int) -> None:
    group(task.s() for _ in range(count)).delay()


def send_chains(count: int, *args: Any) -> None:
    """Enough chains to have `count` tasks in all."""
    for _ in range(0, count, CHAIN_LENGTH):
        chain(*(task.si(*args) for _ in range(CHAIN_LENGTH))).delay()


def send_chords(count: int, *args: Any) -> None:
    """Enough chords to have `count` members in all."""
    for _ in range(0, count, CHORD_SIZE):
        chord([task.si(*args) for _ in range(CHORD_SIZE)], task.si(*args)).delay()


def send_from_coroutines(count: int) -> float:
    return asyncio.run(rate_of_coroutines(task.adelay, count))


def wait_idly(count: int) -> float:
    """The share of a core that this many coroutines take while they wait for results."""

    async def wait() -> float:
        waiters = [asyncio.create_task(app.AsyncResult(str(n)).aget()) for n in range(count)]
        await asyncio.sleep(4)  # Subscribing is not what is measured.
        started = time.process_time()
        await asyncio.sleep(15)
        assert not any(waiter.done() for waiter in waiters)
        return (time.process_time() - started) / 15

    return asyncio.run(wait())
