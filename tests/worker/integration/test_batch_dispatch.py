"""Tasks lined up in real pool processes, with the order of events under the test's control."""

import os
import signal
from contextlib import closing

import pytest

from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.task_reader import read_task
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.settings import Settings
from celery_wire.worker.core.actions import Start
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.ipc import wait_readable
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.pool.supervisor import Began, Died, Finished, Pool, Withdrawn
from tests.support.messages import NOW, delivery, endings_of
from tests.support.waiting import wait_until


class ById:
    """Does what a task's id says."""

    soft_limit_error = InterruptedError

    def __init__(self, journal):
        self._journal = journal

    def process_started(self, index):
        pass

    def process_ending(self):
        pass

    def run(self, delivery, interruptible):
        name = delivery.message.headers["id"]
        with interruptible():
            self._journal.record(name)
            if name.startswith("long"):
                self._journal.hold(name)
            elif name == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
        return Outcome("succeeded")


@pytest.fixture
def pool(journal):
    with closing(Pool(POOL_KINDS["prefork"], 2, ById(journal), Settings(), lambda: None)) as pool:
        pool.fill()
        yield pool


def start(name, hard=None, soft=None):
    sent = delivery(id=name)
    return Start(Claim(sent, read_task(sent.message, Limits())), hard, soft)


def collect_until(pool, kind):
    events = []

    def collect():
        readable = wait_readable([pipe.descriptor for pipe in pool.pipes()], 0)
        events.extend(pool.collect(readable, reap=True))
        return any(isinstance(event, kind) for event in events)

    wait_until(collect)
    return events


def names(events, kind):
    return [event.job.task.id for event in events if isinstance(event, kind)]


def handed_back(events):
    core = Core({}, endings_of({}, None), Limits(), 3)
    for event in events:
        if isinstance(event, Withdrawn):
            core.withdrawn(event.jobs)
    return [job.task.id for job in core.reserved]


def test_lines_come_back_in_the_order_in_which_they_left(pool, journal):
    pool.line_up([start(name) for name in ("long1", "a", "b")])
    pool.line_up([start(name) for name in ("long2", "c", "d")])
    assert handed_back(pool.withdraw()) == ["a", "b", "c", "d"]
    journal.release("long1")
    assert names(collect_until(pool, Finished), Finished) == ["long1"]
    assert journal.runs("a") == []


def test_a_crash_is_charged_to_one_task_of_a_line(pool, journal):
    pool.line_up([start(name) for name in ("a", "crash", "b", "c")])
    events = collect_until(pool, Died)
    assert (names(events, Finished), names(events, Died)) == (["a"], ["crash"])
    assert handed_back(events) == ["b", "c"]


@pytest.mark.parametrize("limit", ["hard", "soft"])
def test_a_time_limit_never_hits_the_next_task(pool, journal, limit):
    pool.line_up([start("a", **{limit: 1e-6}), start("long"), start("b")])
    journal.wait_for("long")
    # The answer came just after the worker had looked for one.
    events = pool.collect(set(), reap=False) + pool.withdraw()
    assert (names(events, Finished), names(events, Began)) == (["a"], ["long"])
    journal.release("long")
    assert names(collect_until(pool, Finished | Died), Finished) == ["long"]


def test_a_large_message_is_not_lined_up():
    policies = {"add": Policy()}
    core = Core(policies, endings_of(policies, None), Limits(), 3)
    for name, size in (("small", 100), ("large", 100_000)):
        core.received(delivery([["x" * size], {}, {}], id=name), NOW)
    assert [each.job.task.id for each in core.line_up(32, NOW)] == ["small"]
