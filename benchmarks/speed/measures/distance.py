"""How fast a worker drains a backlog when its broker and result backend are a round trip away.

The worker has 16 processes and each task sleeps 5 ms, so no worker can pass 3,200 tasks a second.
Plain tasks have no result backend. Chains (of 5 tasks) and chords (of 20 and a body) store their
results in a second Redis, just as far away. Task events are off.

Our producer fills the queue beforehand, with no delay, so every worker gets the same messages.
The clock starts half a second after the worker has all its processes and has finished a task, and
runs for 2.5 s. The figure counts tasks, not workflows.
"""

import time
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.speed.delay_proxy import delayed
from benchmarks.speed.libraries import CELERY_APP
from benchmarks.speed.namespace import empty_namespace
from benchmarks.speed.rates import rate_from_now
from benchmarks.speed.round import Round
from benchmarks.speed.usage import process_tree
from tests.support.waiting import wait_until

_PROCESSES = 16
_TASK_SECONDS = 0.005
_WARM_UP_SECONDS = 0.5
_TIMED_SECONDS = 2.5
# More than any worker can finish in that time.
_BACKLOG = 10_000


def tasks(this: Round, milliseconds: int) -> None:
    row = f"{milliseconds} ms away: {{}} (tasks/s)"
    for kind in this.in_turn("reference", "celery", CELERY_APP):
        rate = _rate(this, kind, "send_batch", milliseconds, results=False)
        this.add_by_app(row.format("plain tasks"), row.format("unchanged Celery app"), kind, rate)


def chains(this: Round, milliseconds: int) -> None:
    for kind in this.in_turn("reference", "celery"):
        rate = _rate(this, kind, "send_chains", milliseconds, results=True)
        this.add(f"{milliseconds} ms away: chains (tasks/s)", kind, rate)


def chords(this: Round, milliseconds: int) -> None:
    for kind in this.in_turn("reference", "celery"):
        rate = _rate(this, kind, "send_chords", milliseconds, results=True)
        this.add(f"{milliseconds} ms away: chords (tasks/s)", kind, rate)


def _rate(this: Round, kind: str, how: str, milliseconds: int, results: bool) -> float:
    with ExitStack() as stack:
        near = stack.enter_context(empty_namespace(this.broker, this.backend if results else None))
        near.produce("reference", how, _BACKLOG, _TASK_SECONDS)

        def proxied(url: str) -> str:
            return stack.enter_context(delayed(url, milliseconds / 1000))

        far = replace(
            near, broker=proxied(near.broker), backend=near.backend and proxied(near.backend)
        )
        # Celery would otherwise wait a second for other workers before the clock starts.
        options = ["--without-mingle"] if kind == "celery" else []
        worker = stack.enter_context(far.worker(kind, *options, processes=_PROCESSES))
        worker.wait_for_tasks(1)
        wait_until(lambda: len(process_tree(worker.process)) > _PROCESSES)
        time.sleep(_WARM_UP_SECONDS)
        return rate_from_now(worker, _BACKLOG, _TIMED_SECONDS)
