"""Workflows in the result backend. The suite simulates a chord's other members in Redis."""

import json

import pytest

from celery_conform.cases import checks, variants
from celery_conform.drivers.probe import raises, replaces, retries, returns, sends
from celery_conform.drivers.workflows import (
    composite,
    embedded,
    entry,
    group_key,
    id_of,
    ids_in,
    place_of,
    stored,
)
from celery_conform.wire.messages import exception, new_id, result_record, task_message

RESULTS = ["redis-results"]
REVOKED = exception("revoked", type="TaskRevokedError", module="celery.exceptions")


@pytest.fixture
def flow(storing_flow):
    return storing_flow


@checks("FLOW-014", needs=["results"])
def test_fails_the_later_steps(flow):
    steps = [flow.signature(), flow.signature()]
    error = flow.send(raises("it broke"), chain=steps).result("FAILURE")["result"]
    for step in steps:
        assert (flow.outcome(step)["status"], flow.outcome(step)["result"]) == ("FAILURE", error)


@checks("FLOW-011", needs=["results", "retry"])
def test_leaves_the_chain_alone_while_a_task_retries(flow):
    step = flow.signature("own")
    flow.send(retries(), returns("again"), chain=[step]).result()
    assert flow.next().arguments[0] == ["again", "own"], "the step, after the last attempt only"
    assert flow.worker.record(id_of(step)) is None, "no result for a step that has yet to run"


@checks("FLOW-025", "FLOW-026", needs=RESULTS)
@variants("keys", {"early": {".s": 4}, "no-size": {}, "corrected": {".s": 3, ".t": 1}})
def test_joins_and_waits_for_the_others(flow, keys):
    chord = flow.chord(None)
    for suffix, value in keys.items():
        chord.set(suffix, value)
    tasks = [
        flow.send(returns("a"), **chord.member(0)),
        flow.send(raises("no"), **chord.member(1)),
        flow.send(returns("c"), ignore_result=True, **chord.member(2)),
    ]
    assert chord.part(0) == [1, tasks[0].id, "SUCCESS", "a"]
    assert chord.part(1) == [1, tasks[1].id, "FAILURE", tasks[1].result()["result"]]
    assert chord.part(2) == [1, tasks[2].id, "SUCCESS", "c"]
    assert flow.sent(0) == []
    counted = {f"{task.id}:{index}".encode() for index, task in enumerate(tasks)}
    assert chord.client.smembers(group_key(chord.id, ".d")) == counted
    assert flow.worker.results.read(id_of(chord.body)) is None


@checks("FLOW-027", "FLOW-029", needs=RESULTS)
def test_sends_the_body_after_the_last_member(flow):
    chord = flow.chord(11)
    chord.set(".t", 1)
    for index in {*range(12)} - {2}:
        chord.join(index, [index])
    flow.send(returns([2]), **chord.member(2))
    message = flow.next()
    assert message.headers["id"] == id_of(chord.body)
    assert message.arguments[0] == [[[index] for index in range(12)], "own"]
    claim = group_key(chord.id, ".c")
    flow.worker.adapter.until(lambda: stored(flow.worker, claim) == b"done", f"done in {claim}")
    assert chord.client.ttl(claim) > 0
    assert chord.client.keys(group_key(chord.id, ".*")) == [claim.encode()]


@checks("FLOW-028", needs=RESULTS)
@variants("claim", {"claimed": "the-token-of-another", "done": "done"})
def test_leaves_the_body_to_the_worker_with_the_claim(flow, claim):
    chord = flow.chord(1)
    chord.set(".c", claim)
    flow.send(**chord.member(0)).result()
    assert flow.sent(0) == []
    assert stored(flow.worker, group_key(chord.id, ".c")) == claim.encode()
    chord.set(".c", "done")


@checks("FLOW-030", needs=RESULTS)
@variants(
    "ending",
    {
        "own-failure": (raises("no"), 1, "SUCCESS"),
        "other-failure": (returns(1), exception("no"), "FAILURE"),
        "other-revoked": (returns(1), REVOKED, "REVOKED"),
    },
)
def test_fails_the_body(flow, ending):
    answer, *other = ending
    step = flow.signature()
    chord = flow.chord(2, chain=[step])
    chord.join(0, *other)
    flow.send(answer, **chord.member(1))
    chord.fails()
    assert flow.outcome(step)["status"] == "FAILURE"
    assert flow.outcome(step)["result"]["exc_type"] == "ChordError"
    assert flow.sent(0) == []


@checks("FLOW-031", needs=[*RESULTS, "callbacks"])
def test_sends_the_errbacks_of_a_failed_body(flow):
    chord = flow.chord(1, link_error=[flow.signature("errback")])
    flow.send(raises("no"), **chord.member(0))
    assert flow.next().arguments[0] == [id_of(chord.body), "errback"]


@checks("FLOW-032", needs=[*RESULTS, "retry"])
def test_joins_when_a_retry_ends(flow):
    chord = flow.chord(2)
    chord.join(1, "other")
    flow.send(retries(), returns("again"), **chord.member(0))
    assert flow.next().arguments[0] == [["again", "other"], "own"]


@checks("FLOW-033", needs=[*RESULTS, "chains"])
def test_joins_for_the_end_of_a_failed_chain(flow):
    chord = flow.chord(2)
    last = flow.signature(chord=chord.body, group_id=chord.id, group_index=1)
    flow.send(raises("no"), chain=[last, flow.signature()])
    assert chord.part(1)[1:3] == [id_of(last), "FAILURE"], (
        f"the chord's entry to have the id {id_of(last)} and the state FAILURE"
    )


@checks("FLOW-034", needs=[*RESULTS, "chains"])
@variants("header", {"array": list, "group": lambda tasks: composite("group", tasks=tasks)})
def test_starts_a_composite_chord(flow, header):
    body, after = flow.signature(), flow.signature()
    step = composite("chord", header=header([flow.signature(0), flow.signature(1)]), body=body)
    task = flow.send(chain=[after, step])
    members = flow.sent(2)
    id = members[0].headers["group"]
    assert stored(flow.worker, group_key(id, ".s")) == b"2"
    for index, message in enumerate(members):
        assert (message.arguments[0], place_of(message)) == ([task.value, index], (id, index))
        carried = embedded(message, "chord")
        assert (id_of(carried), embedded(message, "chain")) == (id_of(body), [])
        assert [id_of(each) for each in carried["options"]["chain"]] == [id_of(after)]


@checks("FLOW-035", needs=RESULTS)
def test_keeps_the_shape_of_a_saved_header(flow):
    chord = flow.chord(3)
    inner = [chord.join(index, index) for index in (1, 2)]
    for value, id in enumerate(inner, 1):
        flow.worker.results.write(id, result_record(id, "SUCCESS", value))
    task = flow.prepare(returns(0), **chord.member(0))
    members = [entry(task.id), entry(new_id(), [entry(id) for id in inner])]
    chord.set("", json.dumps({"result": entry(chord.id, members)}))
    task.send()
    assert flow.next().arguments[0] == [[0, [1, 2]], "own"]


@checks("FLOW-036", needs=RESULTS)
@variants("call", {"index": ({"index": 0}, [1, 2]), "all": ({}, [[1, 2], 3])})
def test_accumulates(flow, call):
    kwargs, value = call
    step = flow.signature()
    message = task_message("celery.accumulate", id_of(step), [[1, 2], 3], kwargs)
    flow.worker.wire.publish(flow.worker.queue, message)
    assert flow.outcome(step)["result"] == value


@checks("FLOW-038", "FLOW-039", needs=["results", "callbacks", "chains"])
def test_hands_links_and_chain_to_a_replacement(flow):
    following = {key: [flow.signature()] for key in ("callbacks", "errbacks", "chain")}
    replacement = flow.signature()
    del replacement["options"]["task_id"]
    task = flow.send(replaces(replacement), **following)
    message = flow.next()
    assert message.headers["id"] == task.id
    for key, (signature,) in following.items():
        assert ids_in(message, key) == [id_of(signature)], key
    assert flow.worker.record(task.id) is None


@checks("FLOW-038", "FLOW-039", needs=[*RESULTS, "chords"])
def test_hands_its_place_in_a_chord_to_a_replacement(flow):
    chord = flow.chord(2)
    flow.send(replaces(flow.signature()), **chord.member(1))
    message = flow.next()
    assert place_of(message) == (chord.id, 1)
    assert id_of(embedded(message, "chord")) == id_of(chord.body)
    assert chord.parts(1) == []


@checks("FLOW-045", needs=["results"])
def test_lists_what_a_task_sent_as_children(flow):
    child = flow.signature()
    assert flow.send(sends(child)).result()["children"] == [entry(id_of(child))]


@checks("FLOW-045", needs=["results", "chains"])
def test_lists_the_next_step_as_a_child(flow):
    later, step = flow.signature(), flow.signature()
    assert flow.send(chain=[later, step]).result()["children"] == [entry(id_of(step))]


@checks("FLOW-045", needs=["results"])
def test_lists_no_child_of_an_earlier_task(flow):
    flow.send(sends(flow.signature())).result()
    assert not flow.send().result().get("children"), "no children for a task that sent none"
