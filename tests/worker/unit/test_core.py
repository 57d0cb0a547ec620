import json

import pytest

from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.results import Result
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import (
    Ack,
    Check,
    MarkAtMostOnce,
    Park,
    Quarantine,
    Restore,
    Settle,
    Start,
)
from celery_wire.worker.core.claims import Core
from tests.support.messages import NOW, at, delivery, endings_of

POLICIES = {"add": Policy(time_limit=9), "once": Policy(acks_late=False)}


@pytest.fixture
def core():
    return Core(POLICIES, endings_of(POLICIES, "json"), Limits(), max_attempts=3)


def only(kind, actions):
    (action,) = [action for action in actions if isinstance(action, kind)]
    return action


def stored(settle):
    records = [json.loads(record.payload) for record in settle.effects.records]
    return [(record["status"], record["result"]["exc_type"]) for record in records]


def start(core, sent):
    core.received(sent, NOW)
    return only(Start, core.dispatch(1, NOW))


@pytest.mark.parametrize(
    ("sent", "fate", "records"),
    [
        (delivery(task="new"), Quarantine, [("FAILURE", "NotRegistered")]),
        (delivery(b"{"), Quarantine, [("FAILURE", "DecodeError")]),
        (delivery(b"{", ignore_result=True), Quarantine, []),
        (delivery(id=None), Quarantine, []),
        (delivery(expires=at(0)), Ack, [("REVOKED", "TaskRevokedError")]),
        (delivery(eta=at(1)), Park, []),
    ],
)
def test_what_cannot_run_now_is_settled_on_arrival(core, sent, fate, records):
    settle = only(Settle, core.received(sent, NOW))
    assert (type(settle.fate), stored(settle)) == (fate, records)
    assert core.idle


def test_a_task_that_expires_before_its_eta_is_parked_only_until_then(core):
    actions = core.received(delivery(eta=at(60), expires=at(5)), NOW)
    assert only(Settle, actions).fate.until == NOW + 5


def test_a_task_that_expires_while_reserved_does_not_start(core):
    core.received(delivery(expires=at(1)), NOW)
    assert stored(only(Settle, core.dispatch(1, NOW + 1))) == [("REVOKED", "TaskRevokedError")]


def test_no_more_start_than_there_are_free_processes(core):
    for task_id in "abc":
        core.received(delivery(id=task_id), NOW)
    started = [a.job.task.id for a in core.dispatch(2, NOW) if isinstance(a, Start)]
    assert started == ["a", "b"]


@pytest.mark.parametrize(("timelimit", "limits"), [(None, (9, None)), ([5, 2], (5, 2))])
def test_a_messages_limits_beat_the_tasks(core, timelimit, limits):
    action = start(core, delivery(timelimit=timelimit))
    assert (action.time_limit, action.soft_time_limit) == limits


def test_a_task_that_kills_its_process_gets_three_attempts(core):
    job = start(core, delivery()).job
    for _ in range(2):
        core.died(job, "exited", NOW)
        assert only(Start, core.dispatch(1, NOW)).job is job
    settle = only(Settle, core.died(job, "exited", NOW))
    assert (type(settle.fate), stored(settle)) == (Quarantine, [("FAILURE", "WorkerLostError")])


@pytest.mark.parametrize("was_ours", [True, False])
def test_an_at_most_once_task_starts_only_after_its_ack_has_counted(core, was_ours):
    core.received(delivery(task="once"), NOW)
    core.acked_early(only(MarkAtMostOnce, core.dispatch(1, NOW)).job, was_ours)
    assert any(isinstance(action, Start) for action in core.dispatch(1, NOW)) is was_ours


@pytest.mark.parametrize(("status", "runs"), [("SUCCESS", False), ("STARTED", True)])
def test_a_redelivered_task_runs_unless_it_has_succeeded(core, status, runs):
    core.received(delivery(redelivered=True), NOW)
    core.checked(only(Check, core.dispatch(1, NOW)).job, Result("one", status), 0, NOW)
    assert any(isinstance(action, Start) for action in core.dispatch(1, NOW)) is runs


def test_a_redelivery_of_a_running_task_is_settled_with_it(core):
    first, again = delivery(), delivery(redelivered=True)
    job = start(core, first).job
    assert core.received(again, NOW) == core.dispatch(1, NOW) == []
    actions = core.finished(job, Outcome("succeeded"), NOW)
    assert [(a.delivery, a.fate) for a in actions if isinstance(a, Settle)] == [
        (first, Ack()),
        (again, Ack()),
    ]


def test_stopping_hands_back_all_but_what_runs(core):
    running = start(core, delivery(id="a")).job
    waiting, late = delivery(id="b"), delivery(id="c")
    core.received(waiting, NOW)
    actions = core.stop() + core.received(late, NOW)
    assert [(a.delivery, a.fate) for a in actions] == [(waiting, Restore()), (late, Restore())]
    assert core.running == [running]


def test_a_task_that_ran_in_two_crashes_has_the_worker_to_itself(core):
    earlier = start(core, delivery(id="earlier")).job
    core.received(delivery(id="suspect", redelivered=True), NOW)
    core.received(delivery(id="later"), NOW)
    suspect = only(Check, core.dispatch(1, NOW)).job
    core.checked(suspect, Result("suspect"), 1, NOW)
    assert core.dispatch(2, NOW) == []
    core.finished(earlier, Outcome("succeeded"), NOW)
    assert only(Start, core.dispatch(3, NOW)).job is suspect
    core.finished(suspect, Outcome("succeeded"), NOW)
    assert only(Start, core.dispatch(3, NOW)).job.task.id == "later"


def test_tasks_that_went_to_other_workers_leave_room_in_the_timetable(core):
    for number in range(1000):
        core.received(delivery(id=str(number), eta=at(1)), NOW)
    core.received(delivery(id="new", eta=at(60)), NOW + 2)
    assert [job.task.id for _, job in core.timetable.entries()] == ["new"]


@pytest.mark.parametrize(("given", "index"), [(2, 2), ("two", None), (True, None), (2**80, None)])
def test_a_step_that_never_runs_reports_to_its_chord_with_a_usable_index(core, given, index):
    options = {"task_id": "next", "group_id": "g", "group_index": given, "chord": {"task": "add"}}
    sent = delivery([[], {}, {"chain": [{"task": "add", "options": options}]}], task="new")
    (part,) = only(Settle, core.received(sent, NOW)).effects.parts
    assert (part.task_id, part.index) == ("next", index)
