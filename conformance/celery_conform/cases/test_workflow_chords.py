"""Chords whose members end together or time out, whose body is a group, and their keys."""

from functools import partial

import pytest

from celery_conform.cases import checks
from celery_conform.drivers.probe import HOLD, raises, returns
from celery_conform.drivers.workflows import Flow, composite, group_key, id_of, ids_in
from celery_conform.wire.messages import exception, new_id
from celery_conform.wire.results import read_record

RESULTS = ["redis-results"]


@pytest.fixture
def flow(storing_flow):
    return storing_flow


def chord_with_a_group_as_body(flow, size, **options):
    """The chord, and the two members of its body."""
    chord, members = flow.chord(size), [flow.signature(name, **options) for name in "ab"]
    chord.body = composite("group", {"task_id": new_id()}, tasks=members)
    return chord, members


def published_failures(watch, key):
    records = [read_record(each[2]) for each in watch.commands(key) if each[0] == b"PUBLISH"]
    return [record for record in records if record["status"] == "FAILURE"]


@checks("FLOW-027", "FLOW-028", needs=RESULTS)
def test_sends_one_body_for_members_that_end_together(harness):
    flow, size, rounds = Flow(harness.worker(results="redis", concurrency=4)), 4, 5
    for _ in range(rounds):
        chord = flow.chord(size)
        members = [flow.send(HOLD, **chord.member(index)) for index in range(size)]
        for index, call in enumerate([member.runs() for member in members]):
            call.answer(returns(index))
        for member in members:
            member.result()
    for body in flow.sent(rounds):
        assert body.arguments[0] == [[0, 1, 2, 3], "own"], "the members' values, in order"


@checks("FLOW-027", needs=RESULTS)
def test_gives_an_immutable_body_no_values(flow):
    flow.send(**flow.chord(1, immutable=True).member(0))
    assert flow.next().arguments[0] == ["own"], "only the body's own arguments"


@checks("FLOW-027", needs=[*RESULTS, "chains"])
def test_passes_on_what_follows_the_body(flow):
    steps = [flow.signature(), flow.signature()]
    flow.send(**flow.chord(1, chain=steps).member(0))
    found = ids_in(flow.next(), "chain")
    assert found == [id_of(step) for step in steps], "the body's option chain in the embed's chain"


@checks("FLOW-027", needs=[*RESULTS, "groups"])
def test_sends_a_body_that_is_a_group(flow):
    chord, _ = chord_with_a_group_as_body(flow, 1)
    flow.send(returns(1), **chord.member(0))
    found = [message.arguments[0] for message in flow.sent(2)]
    assert found == [[[1], "a"], [[1], "b"]], "the header's values for each member of the body"


@checks("FLOW-063", needs=[*RESULTS, "groups"])
def test_fails_a_body_that_is_a_group(flow):
    chord, members = chord_with_a_group_as_body(flow, 2)
    chord.join(0, error := exception("it broke"), "FAILURE")
    # Celery 5.6 also revokes these tasks, so a later look at the key could find REVOKED.
    with flow.worker.results.watch() as watch:
        flow.send(**chord.member(1))
        for key in (flow.worker.results.key(id_of(each)) for each in members):
            what = f"FAILURE on the channel {key}"
            failure = flow.worker.adapter.until(partial(published_failures, watch, key), what)[0]
            assert failure["result"] == error, "the exception of the failed member"
    assert flow.sent(0) == []


@checks("FLOW-031", needs=[*RESULTS, "groups", "callbacks"])
def test_sends_the_errbacks_of_a_body_that_is_a_group(flow):
    errback = flow.signature("errback")
    del errback["options"]["task_id"]
    chord, members = chord_with_a_group_as_body(flow, 1, link_error=[errback])
    flow.send(raises("no"), **chord.member(0))
    found = [message.arguments[0] for message in flow.sent(2)]
    assert found == sorted([id_of(each), "errback"] for each in members), "each member's errback"


@checks("FLOW-025", needs=[*RESULTS, "time-limits"])
def test_joins_for_a_member_that_runs_out_of_time(harness):
    flow = Flow(harness.worker(results="redis", concurrency=4))
    chord = flow.chord(2)
    task = flow.send(HOLD, timelimit=[0.5, None], **chord.member(0))
    assert chord.part(0)[1:3] == [task.id, "FAILURE"], "a FAILURE part for the member"


@checks("FLOW-064", needs=RESULTS)
def test_gives_the_keys_of_a_chord_an_expiry(flow):
    chord = flow.chord(2)
    flow.send(**chord.member(0))
    chord.part(0)
    key = group_key(chord.id, ".j")
    flow.worker.adapter.until(lambda: chord.client.ttl(key) > 0, f"an expiry on {key}")


@checks("FLOW-065", needs=[*RESULTS, "chords"])
def test_prefixes_the_keys_of_a_chord(harness):
    flow = Flow(harness.worker(results="redis", result_key_prefix="app1"))
    chord = flow.chord(None)
    chord.client.set("app1_" + group_key(chord.id, ".s"), 2)
    flow.send(returns(0), **chord.member(0))
    parts = "app1_" + group_key(chord.id, ".j")
    flow.worker.adapter.until(lambda: chord.client.exists(parts), f"a part in {parts}")
    flow.send(returns(1), **chord.member(1))
    assert flow.next().arguments[0] == [[0, 1], "own"], "the body, with both values"
