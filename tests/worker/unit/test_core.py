import json
import zlib

import pytest

from celery_wire.errors import DecodeError
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import full_intake
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.policy import Policy
from celery_wire.protocol.workflows.outcomes import Outcome
from celery_wire.worker.core.actions import Disposition, Settle, Step, Store
from celery_wire.worker.core.batches import Marking
from celery_wire.worker.core.state import State
from tests.support.core import claims, core_of, ids, settles, started
from tests.support.messages import NOW, at, delivery

POLICIES = {
    "add": Policy(time_limit=9),
    "once": Policy(acks_late=False),
    "co": Policy(is_async=True),
}
ACK, RESTORE, PARK, QUARANTINE = Disposition


@pytest.fixture
def core():
    return core_of(POLICIES)


def only(wanted, actions):
    (claim,) = claims(wanted, actions)
    return claim


def start(core, sent):
    core.received(sent, NOW)
    return only(Step.START, core.dispatch(1, NOW))


def redeliver(core, has_succeeded=False, counted=0, **headers):
    claim = only(Step.CHECK, core.received(delivery(redelivered=True, **headers), NOW))
    return claim, core.checked(claim, has_succeeded, counted, NOW)


@pytest.mark.parametrize(
    ("sent", "settle", "error"),
    [
        (delivery(task="new"), ("one", Store.FAILURE, QUARANTINE), "NotRegistered"),
        (delivery(retries="x"), ("one", Store.FAILURE, QUARANTINE), "InvalidTaskError"),
        (delivery(content_type="a/b"), ("one", Store.FAILURE, QUARANTINE), "ContentDisallowed"),
        (delivery(id=None), ("", Store.FAILURE, QUARANTINE), "InvalidTaskError"),
        (delivery(expires=at(0)), ("one", Store.REVOKED, ACK), "TaskRevokedError"),
        (delivery(eta=at(1)), ("one", None, PARK), "NoneType"),
    ],
)
def test_what_cannot_run_now_is_settled_on_arrival(core, sent, settle, error):
    actions = core.received(sent, NOW)
    assert (settles(actions), type(only(Settle, actions).error).__name__) == ([settle], error)
    assert core.unfinished == 0


def test_a_body_is_left_to_the_pool_process_which_may_find_it_malformed(core):
    claim = start(core, delivery(b"{"))
    actions = core.finished(claim, Outcome("malformed", error=DecodeError("not json")))
    assert settles(actions) == [("one", Store.FAILURE, QUARANTINE)]
    assert claim.reason == "DecodeError: not json"


def test_a_large_protocol_1_body_is_decoded_elsewhere_and_keeps_its_place(core):
    body = zlib.compress(json.dumps({"task": "add", "id": "big", "args": [[{}] * 10**5]}).encode())
    sent = Delivery(Message(body, "application/json", headers={"compression": "zlib"}), "celery")
    claim = only(Step.DECODE, core.received(sent, NOW))
    core.received(delivery(id="later"), NOW)
    assert core.dispatch(1, NOW) == []
    core.decoded(claim, full_intake(sent, Limits()), NOW)
    assert started(core.dispatch(2, NOW)) == ["big", "later"]
    assert len(repr(claim.task)) < 5000


def test_a_task_that_expires_before_its_eta_is_parked_only_until_then(core):
    actions = core.received(delivery(eta=at(60), expires=at(5)), NOW)
    assert only(Settle, actions).parking.until == NOW + 5


def test_a_task_that_expires_while_reserved_does_not_start(core):
    core.received(delivery(expires=at(1)), NOW)
    assert settles(core.dispatch(1, NOW + 1)) == [("one", Store.REVOKED, ACK)]


def test_no_more_start_than_there_are_free_processes(core):
    for task_id in "abc":
        core.received(delivery(id=task_id), NOW)
    assert started(core.dispatch(2, NOW)) == ["a", "b"]


@pytest.mark.parametrize(("timelimit", "limits"), [(None, (9, None)), ([5, 2], (5, 2))])
def test_a_messages_limits_beat_the_tasks(core, timelimit, limits):
    claim = start(core, delivery(timelimit=timelimit))
    assert (claim.time_limit, claim.soft_time_limit) == limits


def test_a_task_that_kills_its_process_gets_three_attempts(core):
    claim = start(core, delivery())
    for _ in range(2):
        core.process_died([claim], "exited", is_shared=False)
        assert only(Step.START, core.dispatch(1, NOW)) is claim
    actions = core.process_died([claim], "exited", is_shared=False)
    assert settles(actions) == [("one", Store.FAILURE, QUARANTINE)]
    assert claim.reason.startswith("WorkerLostError")


@pytest.mark.parametrize("is_ours", [True, False])
def test_an_at_most_once_task_starts_only_once_it_is_marked(core, is_ours):
    core.received(delivery(task="once"), NOW)
    claim = only(Step.MARK, core.dispatch(1, NOW))
    assert core.dispatch(1, NOW) == []
    core.marked(claim, is_ours, NOW)
    assert started(core.dispatch(1, NOW)) == (["one"] if is_ours else [])


def test_one_task_for_each_process_is_marked_ahead_and_only_for_a_while(core):
    for task_id in "abcde":
        core.received(delivery(id=task_id, task="once"), NOW)
    marking = claims(Step.MARK, core.dispatch(0, NOW, mark_ahead=2))
    for claim in marking:
        core.marked(claim, True, NOW)
    assert [claim.task.id for claim in marking] == ["a", "b"]
    assert core.dispatch(0, NOW + 1, mark_ahead=2) == []
    assert ids(Step.UNMARK, core.dispatch(0, NOW + 3, mark_ahead=2)) == ["a", "b"]
    assert core.dispatch(0, NOW + 3, mark_ahead=2) == []
    assert {claim.state for claim in core.unstarted} == {State.RESERVED}


@pytest.mark.parametrize("has_succeeded", [True, False])
def test_a_redelivered_task_runs_unless_it_has_succeeded(core, has_succeeded):
    _, actions = redeliver(core, has_succeeded)
    assert settles(actions) == ([("one", Store.SUCCESSORS, ACK)] if has_succeeded else [])
    assert started(core.dispatch(1, NOW)) == ([] if has_succeeded else ["one"])


def test_a_slow_check_is_not_taken_for_a_wait_for_a_process(core):
    """Such a task would be restored, come back as a redelivery, and be checked again."""
    claim = only(Step.CHECK, core.received(delivery(redelivered=True), NOW))
    assert core.longest_wait(NOW + 5) == 0
    core.checked(claim, False, 0, NOW + 5)
    assert core.longest_wait(NOW + 5.5) == 0.5


def test_a_redelivered_task_that_has_waited_is_checked_again(core):
    claim, _ = redeliver(core)
    assert only(Step.CHECK, core.dispatch(1, NOW + 5)) is claim
    core.checked(claim, False, 0, NOW + 5)
    assert started(core.dispatch(1, NOW + 5)) == ["one"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_redelivery_of_a_task_that_runs_or_is_being_stored_is_settled_with_it(core, has_ended):
    claim, again = start(core, delivery()), delivery(redelivered=True)
    if has_ended:
        core.finished(claim, Outcome("succeeded"))
    assert core.received(again, NOW) == core.dispatch(1, NOW) == []
    assert claim.duplicates == (again,)


def test_a_redelivery_of_a_task_that_is_being_restored_is_a_claim_of_its_own(core):
    core.received(delivery(), NOW)
    core.restore_unstarted()
    assert ids(Step.CHECK, core.received(delivery(redelivered=True), NOW)) == ["one"]


def test_stopping_restores_all_but_what_runs(core):
    running = start(core, delivery(id="a"))
    waiting, late = delivery(id="b"), delivery(id="c")
    core.received(waiting, NOW)
    actions = core.stop() + core.received(late, NOW)
    assert [(c.delivery, a.disposition) for a, c in actions] == [
        (waiting, RESTORE),
        (late, RESTORE),
    ]
    assert core.running == [running]


@pytest.mark.parametrize("name", ["add", "co"])
def test_a_task_that_ran_in_two_crashes_has_the_worker_to_itself(core, name):
    earlier = start(core, delivery(id="earlier"))
    isolated, _ = redeliver(core, counted=2, id="isolated", task=name)
    core.received(delivery(id="later"), NOW)
    assert core.dispatch(2, NOW, free_async=2) == core.batch(9, NOW)[0] == []
    core.finished(earlier, Outcome("succeeded"))
    assert started(core.dispatch(3, NOW, free_async=2)) == ["isolated"]
    core.finished(isolated, Outcome("succeeded"))
    assert started(core.dispatch(3, NOW, free_async=2)) == ["later"]


@pytest.mark.parametrize(
    ("counted", "side_by_side", "fails"),
    [(0, 2, False), (1, 2, False), (2, 1, False), (3, 0, True)],
)
def test_only_counted_starts_are_attempts(core, counted, side_by_side, fails):
    outcomes = [redeliver(core, counted=counted, id=name)[1] for name in "ab"]
    assert len(started(core.dispatch(2, NOW))) == side_by_side
    assert all(bool(settles(actions)) == fails for actions in outcomes)


def test_a_task_that_has_succeeded_is_not_charged_for_an_isolated_tasks_crash(core):
    earlier, _ = redeliver(core, has_succeeded=True, counted=2, id="earlier")
    redeliver(core, counted=2, id="isolated")
    assert core.dispatch(1, NOW) == []
    core.settled(earlier, ACK)
    assert started(core.dispatch(1, NOW)) == ["isolated"]
    later, _ = redeliver(core, has_succeeded=True, counted=2, id="later")
    assert not later.counts_attempts


def test_a_first_delivery_is_counted_until_a_task_of_its_name_has_ended(core):
    first, second = start(core, delivery(id="a")), start(core, delivery(id="b"))
    core.finished(first, Outcome("succeeded"))
    third = start(core, delivery(id="c"))
    assert [each.counts_attempts for each in (first, second, third)] == [True, True, False]


def test_next_steps_that_keep_killing_workers_are_quarantined_beside_the_success(core):
    claim = only(Step.CHECK, core.received(delivery(redelivered=True), NOW))
    assert core.checked(claim, True, 3, NOW) == [(Settle(None, Disposition.QUARANTINE), claim)]


def test_a_large_message_is_not_sent_in_a_batch(core):
    for name, size in (("small", 100), ("large", 100_000)):
        core.received(delivery([["x" * size], {}, {}], id=name), NOW)
    assert [claim.task.id for claim in core.batch(32, NOW)[0]] == ["small"]


def test_batches_that_are_withdrawn_start_in_their_first_order(core):
    for task_id in "abcde":
        core.received(delivery(id=task_id), NOW)
    (first, _), (second, _) = core.batch(2, NOW), core.batch(2, NOW)
    core.withdrawn(first[::-1])
    core.withdrawn(second[::-1])
    assert started(core.dispatch(5, NOW)) == list("abcde")


def test_a_mark_that_a_process_has_made_does_not_outlast_its_batch(core):
    """Otherwise each withdrawal would add one to the unstarted tasks that a crash fails."""
    for task_id in "abc":
        core.received(delivery(id=task_id, task="once"), NOW)
    core.marked(only(Step.MARK, core.dispatch(1, NOW)), True, NOW)
    (first, following, last), _ = core.batch(3, NOW, Marking.BY_PROCESS)
    core.began(first, NOW)
    assert core.withdrawn([last, following]) == [(Step.UNMARK, following)]
    assert (following.was_marked, last.was_marked) == (True, False)


def test_tasks_that_went_to_other_workers_leave_room_among_the_scheduled(core):
    for number in range(1000):
        core.received(delivery(id=str(number), eta=at(1)), NOW)
    core.received(delivery(id="new", eta=at(60)), NOW + 2)
    assert [each.task.id for each in core.scheduled.entries(NOW)] == ["new"]
