"""The workflows that a producer sends, and the groups that a result reader restores."""

import json

import pytest

from celery_conform.cases import checks, variants
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.workflows import (
    embedded,
    entry,
    group_key,
    id_of,
    ids_in,
    place_of,
    stored,
    submit,
    take_all,
)
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import exception, new_id, read_json, result_record


def call(*args, **fields):
    return {"task": PROBE_TASK, "args": args, **fields}


CALLS = [call(0), call(1), call(2)]
CHORD = {"chord": CALLS, "body": call("body")}


@pytest.fixture
def storing_producer(harness):
    return harness.producer(results="redis")


@checks("FLOW-001")
@variants("immutable", {"partial": False, "immutable": True})
def test_completes_a_signature(producer, immutable):
    submit(producer, call(3, immutable=immutable), args=[1, 2])
    assert producer.take().arguments[0] == ([3] if immutable else [1, 2, 3])


@checks("FLOW-005")
def test_embeds_callbacks_and_errbacks(producer):
    submit(producer, call(link=[call(1), call(2, immutable=True)], link_error=[call(3)]))
    (message,) = take_all(producer, 1)
    callbacks = [
        (each["args"], bool(each.get("immutable"))) for each in embedded(message, "callbacks")
    ]
    assert callbacks == [([1], False), ([2], True)]
    assert [each["args"] for each in embedded(message, "errbacks")] == [[3]]


@checks("FLOW-009", "FLOW-010")
def test_sends_the_first_step_of_a_chain(producer):
    id = submit(producer, {"chain": CALLS})["id"]
    (message,) = take_all(producer, 1)
    assert message.arguments[0] == [0]
    assert [step["args"] for step in embedded(message, "chain")] == [[2], [1]]
    ids = [*ids_in(message, "chain"), message.headers["id"]]
    assert (ids[0], len(set(ids))) == (id, 3)


@checks("FLOW-009")
def test_keeps_a_step_immutable(producer):
    submit(producer, {"chain": [call(0), call(1, immutable=True), call(2)]})
    found = [bool(step.get("immutable")) for step in embedded(producer.take(), "chain")]
    assert found == [False, True], "only the step that the caller made immutable to be so"


@checks("FLOW-067", needs=["rpc-results"])
def test_gives_every_step_its_reply_queue(harness):
    producer = harness.producer(results="rpc")
    submit(producer, {"chain": CALLS})
    message = producer.take()
    found = [step["options"]["reply_to"] for step in embedded(message, "chain")]
    assert found == [message.properties["reply_to"]] * 2, "the reply queue in each step's reply_to"


@checks("FLOW-015")
def test_sends_every_member_of_a_group(producer):
    id = submit(producer, {"group": CALLS})["id"]
    members = take_all(producer, 3)
    assert [place_of(message) for message in members] == [(id, 0), (id, 1), (id, 2)]
    assert len({message.headers["id"] for message in members}) == 3


@checks("FLOW-015", needs=["chains"])
def test_puts_only_the_last_step_of_a_chain_in_the_group(producer):
    id = submit(producer, {"group": [call(0), {"chain": [call(1), call(2)]}]})["id"]
    _, first_step = take_all(producer, 2)
    assert first_step.headers.get("group") is None, "no group for the chain's first step"
    found = [
        [step["options"]["group_id"], step["options"]["group_index"]]
        for step in embedded(first_step, "chain")
    ]
    assert found == [[id, 1]], "the group's id and the member's position for the chain's last step"


@checks("FLOW-041")
def test_stamps_a_task(producer):
    submit(producer, call(stamps={"tenant": "acme"}))
    headers = producer.take().headers
    assert (headers["stamped_headers"], headers["stamps"]) == (["tenant"], {"tenant": "acme"})


@checks("FLOW-042", needs=["chains"])
def test_stamps_every_step(producer):
    submit(producer, {"chain": CALLS, "stamps": {"tenant": "acme"}})
    message = producer.take()
    assert message.headers["stamps"] == {"tenant": "acme"}
    options = [step["options"] for step in embedded(message, "chain")]
    assert [(each["stamped_headers"], each["tenant"]) for each in options] == [
        (["tenant"], "acme")
    ] * 2


@checks("FLOW-051", needs=["chords"])
def test_refuses_a_chord_without_a_backend(producer):
    assert "error" in producer.adapter.ask("workflow", workflow=CHORD)
    assert take_all(producer, 0) == []


@checks("FLOW-051", needs=["chords", "rpc-results"])
def test_refuses_a_chord_over_rpc(harness):
    producer = harness.producer(results="rpc")
    assert "error" in producer.adapter.ask("workflow", workflow=CHORD)
    assert take_all(producer, 0) == []


@checks("FLOW-022", "FLOW-023")
def test_sends_the_header_of_a_chord(storing_producer):
    body_id = submit(storing_producer, CHORD)["id"]
    members = take_all(storing_producer, 3)
    id = members[0].headers["group"]
    assert stored(storing_producer, group_key(id, ".s")) == b"3"
    for index, message in enumerate(members):
        body = embedded(message, "chord")
        assert body, "the body in the `chord` of every member"
        assert (place_of(message), id_of(body), body["args"]) == ((id, index), body_id, ["body"])


@checks("FLOW-023", only="redis")
def test_stores_the_size_before_the_last_member(storing_producer):
    producer = storing_producer
    with producer.results.watch(every_database=True) as watch:
        submit(producer, CHORD)
        size = group_key(take_all(producer, 3)[0].headers["group"], ".s")

        def writes():
            commands = watch.commands(size, producer.queue)
            return [
                key.decode()
                for name, key, *values in commands
                if name in (b"LPUSH", b"SET", b"SETEX")
                for _ in (values if name == b"LPUSH" else [key])
            ]

        producer.adapter.until(lambda: len(writes()) >= 4, "the size and three members")
        assert size in writes()[:3], "the chord's size to be stored before its last member is sent"


@checks("FLOW-068", needs=["chords"])
def test_prefixes_the_size_of_a_chord(harness):
    producer = harness.producer(results="redis", result_key_prefix="app1")
    submit(producer, CHORD)
    key = "app1_" + group_key(take_all(producer, 3)[0].headers["group"], ".s")
    assert stored(producer, key) == b"3", f"the size in {key}"


@checks("FLOW-024")
def test_sends_the_body_of_an_empty_chord(storing_producer):
    id = submit(storing_producer, CHORD | {"chord": []})["id"]
    message = storing_producer.take()
    assert (message.headers["id"], message.arguments[0]) == (id, [[], "body"])


@checks("FLOW-019", needs=["groups"])
def test_saves_a_group(storing_producer):
    id = submit(storing_producer, {"group": CALLS}, save=True)["id"]
    members = [entry(message.headers["id"]) for message in take_all(storing_producer, 3)]
    saved = read_json(stored(storing_producer, group_key(id)) or b"null")
    assert_valid("saved-group", saved)
    assert saved["result"] == entry(id, members)


def read_group(reader, *outcomes):
    id, members = new_id(), [new_id() for _ in outcomes]
    for member, outcome in zip(members, outcomes, strict=True):
        reader.results.write(member, result_record(member, *outcome))
    parent = new_id()
    reader.results.write(parent, result_record(parent, "SUCCESS", "the step before"))
    entries = [entry(members[0], parent=entry(parent)), *map(entry, members[1:])]
    reader.results.client.set(group_key(id), json.dumps({"result": entry(id, entries)}))
    return reader.adapter.ask("wait", id=id, timeout=reader.adapter.timeout, group=True)


@checks("FLOW-020", needs=["redis-results"])
def test_reads_a_saved_group(reader):
    values = ["c", None, ["a"], "b"]
    assert read_group(reader, *(("SUCCESS", value) for value in values)) == {"value": values}


@checks("FLOW-021", needs=["redis-results"])
@variants("state", {"FAILURE": "FAILURE", "REVOKED": "REVOKED"})
def test_reports_a_member_that_did_not_succeed(reader, state):
    assert "exception" in read_group(reader, ("SUCCESS", 1), (state, exception("no")))
