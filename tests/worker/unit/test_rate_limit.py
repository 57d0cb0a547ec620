"""Rate limits, on a simulated broker and clock."""

import heapq
import itertools
import random

import pytest

from celery_wire.protocol.control.commands import seconds_between_starts
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import Disposition, Settle, Step
from tests.support.core import core_of
from tests.support.messages import NOW, delivery


class Backlog:
    """Tasks take no time. A parked one comes back up to `lateness` seconds late."""

    def __init__(self, count, interval, lateness=0.2):
        self.core = core_of({"add": Policy(interval=interval), "free": Policy()})
        self.now, self.starts = NOW, {}
        self._lateness, self._random = lateness, random.Random(1)
        self._broker = [(NOW, number, {"id": str(number)}) for number in range(count)]

    def send(self, number, **headers):
        heapq.heappush(self._broker, (self.now, number, {"id": str(number), **headers}))

    def run(self, seconds=1e6):
        end = self.now + seconds
        while self._broker or self.core.unfinished:
            due = min(self._broker[0][0] if self._broker else end, self.core.dispatch_at())
            self.now = min(max(due, self.now), end)
            if self.now == end:
                break
            if self._broker and self._broker[0][0] <= self.now:
                self.core.received(delivery(**heapq.heappop(self._broker)[2]), self.now)
            while actions := self.core.dispatch(1, self.now):
                for action in actions:
                    self._perform(*action)
        return list(self.starts.values())

    def _perform(self, action, claim):
        if action is Step.START:
            self.starts[int(claim.task.id)] = self.now - NOW
            self.core.finished(claim, Outcome("succeeded"))
            self.core.settled(claim, Disposition.ACK)
        elif isinstance(action, Settle):
            self.core.settled(claim, action.disposition)
            headers = claim.delivery.message.headers | claim.parking.headers
            back = claim.parking.until + self._random.uniform(0, self._lateness)
            heapq.heappush(self._broker, (back, int(claim.task.id), headers))


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize("lateness", [0, 0.2, 1])
@pytest.mark.parametrize("interval", [0.02, 0.3, 1, 6, 30])
def test_a_backlog_starts_at_the_rate_and_roughly_in_order(interval, lateness):
    backlog = Backlog(50, interval, lateness)
    times = backlog.run()
    assert sorted(backlog.starts) == list(range(50))
    assert min(gaps(times)) >= interval - 0.011
    assert 49 * interval - 0.011 <= times[-1] <= 49 * interval * 1.1 + 2 * lateness
    displaced = [abs(place - number) for place, number in enumerate(backlog.starts)]
    # A parked task is called back a little early, which makes up for a small delay.
    assert max(displaced) <= (0 if lateness <= 0.2 else 5 + lateness / interval)


@pytest.mark.parametrize("interval", [0.5, 0])
def test_a_raised_limit_reaches_tasks_that_are_parked(interval):
    backlog = Backlog(20, 3600)
    assert len(backlog.run(10)) == 1
    backlog.core.set_policy("add", Policy(interval=interval))
    times = backlog.run(30)
    assert len(times) == 20
    assert min(gaps(times)) >= interval - 0.011


def test_a_lowered_limit_spaces_the_very_next_start():
    backlog = Backlog(20, 1)
    before = len(backlog.run(4.5))
    backlog.core.set_policy("add", Policy(interval=10))
    times = backlog.run()
    assert len(times) == 20
    assert min(gaps(times[before - 1 :])) >= 10 - 0.011


def test_a_limited_task_holds_up_no_other():
    backlog = Backlog(50, 60)
    backlog.send(99, task="free")
    backlog.run(1)
    assert backlog.starts == {0: 0, 99: 0}


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [("10/m", 6), ("2/h", 1800), ("0.5/s", 2), ("4", 0.25), (4, 0.25), ("0/m", 0), (None, 0)],
)
def test_rates(limit, seconds):
    assert seconds_between_starts(limit) == pytest.approx(seconds)


@pytest.mark.parametrize("limit", ["10/d", "fast", "-1/s", "nan", "inf", "/m", "1/m/s", -1])
def test_bad_rates(limit):
    with pytest.raises(ValueError, match="looks like 10/s"):
        seconds_between_starts(limit)
