"""Batches of tasks in real pool processes, with the order of events under the test's control."""

import asyncio
import itertools
import os
import signal

import pytest

from celery_wire.protocol import encoding
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.settings import Settings
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool import pool_process
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.pool.supervisor import Pool
from celery_wire.worker.processes.children import Children
from celery_wire.worker.processes.event_loop import ForkableLoop
from tests.support.messages import NOW, delivery
from tests.support.waiting import wait_until


class ById:
    """An executor that does what a task's id says."""

    soft_limit_error = InterruptedError
    decoder = staticmethod(encoding.decode)

    def __init__(self, journal):
        self._journal = journal

    def process_started(self, index):
        pass

    def process_ending(self):
        pass

    def run(self, delivery, task, interruptible):
        with interruptible():
            self._journal.record(task.id)
            if task.id.startswith("long"):
                self._journal.hold(task.id)
            elif task.id == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
        return Outcome("succeeded")


class Harness:
    """A pool whose event loop runs only within `call` and `run_until`, and its listener."""

    def __init__(self, runner, journal):
        self.events = {kind: [] for kind in ("began", "withdrawn", "finished", "timed_out", "died")}
        self._runner = runner
        self._numbers = itertools.count()
        self.children = Children(runner.get_loop())
        self.pool = Pool(POOL_KINDS["prefork"], self.children, ById(journal), Settings(), self)
        self.call(self.pool.resize, 1)
        self.run_until(lambda: self.pool.free)

    def call(self, function, *args):
        async def call():
            function(*args)

        self._runner.run(call())

    def run_until(self, condition):
        wait_until(lambda: self._runner.run(asyncio.sleep(0.001)) or condition())

    def start_batch(self, *names, then=lambda: None, **limits):
        """`limits` are for the first. `then` is called before the loop can read any answer."""
        claims = [
            Claim(delivery(id=name), next(self._numbers), NOW, task=TaskMessage(id=name, name=""))
            for name in names
        ]
        for name, seconds in limits.items():
            setattr(claims[0], name, seconds)
        self.call(lambda: (self.pool.start_batch(claims), then()))

    def began(self, claim):
        self.events["began"].append(claim.task.id)

    def withdrawn(self, claims):
        self.events["withdrawn"] += sorted(claim.task.id for claim in claims)

    def finished(self, claim, outcome):
        self.events["finished"].append(claim.task.id)

    def timed_out(self, claim):
        self.events["timed_out"].append(claim.task.id)

    def process_died(self, claims, cause, is_shared):
        self.events["died"] += [claim.task.id for claim in claims]

    def pool_changed(self):
        pass


@pytest.fixture
def harness(journal):
    with asyncio.Runner(loop_factory=ForkableLoop) as runner:
        harness = Harness(runner, journal)
        yield harness
        runner.run(harness.children.kill_all())


def test_what_is_behind_a_slow_task_is_withdrawn_and_does_not_run(harness, journal):
    harness.start_batch("long", "a", "b")
    harness.run_until(lambda: harness.events["withdrawn"] == ["a", "b"])
    journal.release("long")
    harness.run_until(lambda: harness.events["finished"])
    harness.start_batch("next")
    harness.run_until(lambda: harness.events["finished"] == ["long", "next"])
    assert journal.runs("a") == journal.runs("b") == []


def test_a_crash_counts_against_one_task_of_a_batch(harness, monkeypatch):
    monkeypatch.setattr(pool_process, "_BATCH_TIMEOUT", 600)
    harness.start_batch("a", "crash", "b", "c")
    harness.run_until(lambda: harness.events["died"])
    seen = [harness.events[kind] for kind in ("finished", "died", "withdrawn")]
    assert seen == [["a"], ["crash"], ["b", "c"]]


@pytest.mark.parametrize("limit", ["time_limit", "soft_time_limit"])
def test_a_time_limit_never_hits_the_next_task(harness, journal, limit):
    def fire_before_the_answer_is_read():
        journal.wait_for("long")
        number = signal.SIGKILL if limit == "time_limit" else signal.SIGUSR1
        harness.pool.processes[0].interrupt(1, number)

    harness.start_batch("a", "long", "b", then=fire_before_the_answer_is_read, **{limit: 1e-6})
    harness.run_until(lambda: harness.events["began"] == ["a", "long"])
    journal.release("long")
    harness.run_until(lambda: len(harness.events["finished"]) == 2)
    assert (harness.events["finished"], harness.events["withdrawn"]) == (["a", "long"], ["b"])
