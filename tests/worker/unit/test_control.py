"""Addressing, revoking, the list of scheduled tasks and autoscaling."""

import signal

import pytest

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control.requests import Command
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.safety.revocation import Revocation
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core import reports
from celery_wire.worker.core.actions import Step
from celery_wire.worker.core.autoscale import KEEPALIVE, Autoscaler
from celery_wire.worker.core.scheduled import CAPACITY
from tests.support.core import core_of, ids, started
from tests.support.messages import NOW, at, delivery

POLICIES = {"add": Policy(), "limited": Policy(interval=0.2)}


@pytest.fixture
def core():
    return core_of(POLICIES)


def revoked(actions):
    return ids(reports.Revoked, actions)


def receive(core, task_ids, **headers):
    return [a for each in task_ids for a in core.received(delivery(id=each, **headers), NOW)]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ({}, True),
        ({"destination": []}, True),
        ({"destination": ["w2@h", "w1@h"]}, True),
        ({"destination": "w1@host"}, False),
        ({"destination": ["w2@h"], "pattern": "*", "matcher": "glob"}, False),
        ({"pattern": "w?@*", "matcher": "glob"}, True),
        ({"pattern": "w1", "matcher": "glob"}, False),
        ({"pattern": r"w\d", "matcher": "pcre"}, True),
        ({"pattern": "@h", "matcher": "pcre"}, False),
    ],
)
def test_addressing(address, expected):
    assert Command("ping", **address).is_for("w1@h") is expected


@pytest.mark.parametrize(("matcher", "cause"), [("pcre", "invalid pattern"), ("sql", "matcher")])
def test_unusable_patterns(matcher, cause):
    with pytest.raises(ValueError, match=cause):
        Command("ping", pattern="(", matcher=matcher).is_for("w1@h")


def test_a_revoke_spares_what_runs_and_stops_what_waits_or_comes_later(core):
    receive(core, "abc")
    core.dispatch(1, NOW)
    actions = core.revoke(Revocation(["a", "b", "z"]), NOW)
    assert (revoked(actions), ids(Step.SIGNAL, actions)) == (["b"], [])
    assert revoked(receive(core, "z")) == ["z"]
    assert started(core.dispatch(5, NOW)) == ["c"]


def test_a_task_held_by_its_rate_limit_is_revoked_at_once(core):
    receive(core, "ab", task="limited")
    assert started(core.dispatch(2, NOW)) == ["a"]
    assert revoked(core.revoke(Revocation(["b"]), NOW)) == ["b"]
    assert core.unstarted == []


def test_terminate_spares_a_running_task_that_was_only_revoked_before(core):
    receive(core, "ab")
    core.dispatch(2, NOW)
    core.revoke(Revocation(["a"]), NOW)
    assert ids(Step.SIGNAL, core.terminate(core.running[1], signal.SIGKILL)) == ["b"]
    assert revoked(core.process_died(core.running[1:], "was killed", False)) == ["b"]
    assert core.unstarted == []


@pytest.mark.parametrize(
    ("kind", "gone"), [("succeeded", []), ("failed", ["a"]), ("retried", ["a"])]
)
def test_a_terminated_task_is_revoked_unless_it_succeeds(core, kind, gone):
    receive(core, "a")
    core.dispatch(1, NOW)
    core.terminate(core.running[0], signal.SIGTERM)
    assert revoked(core.finished(core.running[0], Outcome(kind))) == gone


def test_revoking_by_stamp(core):
    for task_id, stamp in {"a": "x", "b": ["y", "x"], "c": "xy"}.items():
        receive(core, task_id, stamped_headers=["batch"], stamps={"batch": stamp})
    assert revoked(core.revoke(Revocation(stamps={"batch": ["x"]}), NOW)) == ["a", "b"]


def test_the_scheduled_list_keeps_the_soonest_until_they_are_due(core):
    def listed(now=NOW):
        return [int(each.task.id) for each in core.scheduled.entries(now)]

    for number in [*range(CAPACITY + 5, 0, -1), 3, CAPACITY + 9]:
        receive(core, [str(number)], eta=at(number))
    assert listed() == list(range(1, CAPACITY + 1))
    core.received(delivery(id="5"), NOW + 1)
    assert listed(NOW + 2)[:3] == [3, 4, 6]


def test_the_scheduled_list_keeps_no_large_arguments(core):
    core.received(delivery([["x" * 10**6], {"k": "y" * 10**6}, {}], eta=at(9)), NOW)
    (entry,) = core.scheduled.entries(NOW)
    assert len(repr(entry)) < 10_000


def test_autoscaling_grows_at_once_and_shrinks_after_a_pause():
    scaler = Autoscaler(4, 1)
    assert scaler.size(1, 9, now=100) == 4
    assert scaler.size(4, 0, now=100 + KEEPALIVE - 1) == 4
    assert scaler.size(4, 0, now=100 + KEEPALIVE) == 1
    scaler.set_range(2, 2)
    assert (scaler.size(4, 9, now=200), scaler.size(1, 0, now=200)) == (2, 2)


@pytest.mark.parametrize("bounds", [(0, 0), (1, 2), (3, -1), (5000, 1)])
def test_bad_autoscale_ranges(bounds):
    with pytest.raises(ConfigurationError, match="autoscale needs"):
        Autoscaler(*bounds)
