"""A writer refuses just what its reader would, and a reader finds out whose message it refuses."""

import json
from datetime import date
from random import Random

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from celery_wire import App, ConfigurationError
from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding, envelope, intake, results
from celery_wire.protocol.control import requests
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.exceptions import read_exception
from celery_wire.protocol.headers import FAILURE_HEADER
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage, write_task
from celery_wire.protocol.workflows.outcomes import Outcomes
from tests.support.messages import NOW

SIZE, DEPTH = 10_000, 20
APP = App(max_body_size=SIZE, max_body_depth=DEPTH)
LIMITS = APP.limits

texts = st.text('[]{}"\\,a\x91\xdc', max_size=6)
values = st.recursive(
    texts | st.integers(0, 255),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def nested(levels, inner=()):
    return list(inner) if levels == 1 else [nested(levels - 1, inner)]


def is_refused(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return True
    return False


@given(values, st.sampled_from(["json", "msgpack"]), st.integers(1, 60), st.integers(1, 5))
def test_a_writer_refuses_what_a_reader_would_and_nothing_else(value, serializer, size, depth):
    data = encoding.dumps(value, serializer)
    for limits in (Limits(size=size), Limits(depth=depth)):
        by_reader = is_refused(DecodeError, encoding.loads, data, serializer, limits)
        assert is_refused(EncodeError, encoding.dumps, value, serializer, limits) == by_reader


@pytest.mark.parametrize("serializer", ["json", "msgpack"])
@pytest.mark.parametrize("inner", [(), (1,)])
@pytest.mark.parametrize("depth", [10, 200, 400])
def test_the_depth_limit_is_exact(serializer, inner, depth):
    encoding.dumps(nested(depth, inner), serializer, Limits(depth=depth))
    with pytest.raises(EncodeError, match=f"deeper than the limit of {depth}"):
        encoding.dumps(nested(depth + 1, inner), serializer, Limits(depth=depth))


def test_depth_is_that_of_the_value_as_it_is_read():
    encoding.dumps(nested(DEPTH, [date.min]), "json", LIMITS)
    with pytest.raises(EncodeError, match="deeper"):
        encoding.dumps([APP.signature("add", nested(DEPTH - 1))], "json", LIMITS)


def build(argument=1, **options):
    calls = [("id", [argument], {})]
    return APP.message_builder.build_many("add", calls, options, NOW)[0][1].message


@pytest.mark.parametrize(
    ("argument", "options", "cause"),
    [
        ("x" * SIZE, {}, "arguments of add would take 10,0.* over the limit of 10,000"),
        ("x" * SIZE, {"compression": "zlib"}, "over the limit"),
        (
            Random(1).randbytes(SIZE - 100),
            {"compression": "bzip2", "serializer": "msgpack"},
            "over",
        ),
        (nested(DEPTH - 1), {}, "arguments of add .* deeper than the limit of 20"),
        (nested(DEPTH - 1), {"serializer": "msgpack"}, "deeper"),
        (1, {"headers": {"a": nested(100)}}, "headers .* deeper than the limit of 100"),
        (1, {"headers": {"a": "é" * 200_000}}, "headers would take 1,200,"),
        (1, {"argsrepr": "x" * 2**20}, "headers would take"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_call_over_a_limit_is_refused(argument, options, cause):
    with pytest.raises(EncodeError, match=cause):
        build(argument, **options)


def test_an_endless_task_id_is_refused():
    with pytest.raises(ConfigurationError, match="at most 4,096"):
        build(task_id="x" * 100_000)


def test_a_call_at_every_limit_is_read_from_its_envelope():
    headers = {"deep": nested(99), "long": "x" * (2**20 - 2000)}
    argument = nested(DEPTH - 2, ["x" * (SIZE - 200)])
    raw = envelope.wrap(build(argument, headers=headers), "", "celery", "tag")
    assert intake.full_intake(envelope.unwrap(raw, "celery", LIMITS), LIMITS).error is None


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("serializer", ["json", "msgpack"])
@pytest.mark.parametrize(
    "fault",
    [
        {"args": ["x" * SIZE]},
        {"args": ["x" * 3_000_000]},
        {"args": nested(DEPTH)},
        {"args": nested(DEPTH), "compression": "zlib"},
        {"custom_headers": {"baggage": "x" * 3_000_000}},
        {"custom_headers": {"baggage": nested(150)}},
    ],
    ids=["body", "envelope", "deep", "deep-compressed", "large-headers", "deep-headers"],
)
def test_the_task_and_workflow_of_a_refused_message_are_found(protocol, serializer, fault):
    known = {"id": "one", "name": "add", "group_id": "g", "group_index": 3, "reply_to": "caller"}
    known |= {"chord": {"task": "total"}, "errbacks": [{"task": "alert"}]}
    sent = TaskMessage(protocol=protocol, serializer=serializer, **known, **fault)
    raw = envelope.wrap(write_task(sent), "", "celery", "tag")
    headers_only = envelope.unwrap_headers(raw, "celery", LIMITS, intake.ADMISSION_HEADERS)
    delivery = structs.replace(headers_only, envelope=raw)
    admitted = intake.full_intake(delivery, LIMITS)
    assert "limit" in str(admitted.error)
    task = intake.with_body(delivery, admitted.task, LIMITS)
    assert {name: getattr(task, name) for name in known} == known


@pytest.mark.parametrize("protocol", [1, 2])
def test_the_id_of_a_body_that_expands_too_far_is_found(protocol):
    sent = TaskMessage(
        id="one", name="add", args=["x" * SIZE], protocol=protocol, compression="zlib"
    )
    admitted = intake.full_intake(Delivery(write_task(sent), "celery"), LIMITS)
    assert (admitted.task.id, type(admitted.error)) == ("one", DecodeError)


@given(values | st.binary(max_size=20))
def test_salvaging_never_raises(value):
    for kind, write in {"application/json": json.dumps, "application/x-msgpack": None}.items():
        body = value
        if not isinstance(value, bytes):
            body = write(value).encode() if write else msgpack.packb(value)
        tiny = Limits(size=4, depth=1)
        assert intake.full_intake(Delivery(Message(body, kind), "celery"), tiny).error
        assert envelope.unwrap(body + b" " * 2**22, "celery", tiny).defect


def outcomes(**policies):
    return Outcomes(policies, APP.message_builder, "json", has_chords=True)


def read(record):
    return results.read_result("", results.load_stored(record.payload, "json", LIMITS))


MEMBER = TaskMessage(id="one", name="add", group_id="g", group_index=0, chord={"task": "total"})


@pytest.mark.parametrize("value", ["x" * SIZE, nested(DEPTH)], ids=["large", "deep"])
@pytest.mark.parametrize(
    "task",
    [
        TaskMessage(id="one", name="add"),
        TaskMessage(id="one", name="add", ignore_result=True, chain=[{"task": "next"}]),
        TaskMessage(id="one", name="add", ignore_result=True, callbacks=[{"task": "next"}]),
        structs.replace(MEMBER, ignore_result=True),
    ],
    ids=["result", "chain", "callback", "chord"],
)
def test_a_value_over_a_limit_is_neither_stored_nor_passed_on(task, value):
    outcomes().succeeded(task, 1, NOW)
    with pytest.raises(EncodeError, match="limit"):
        outcomes().succeeded(task, value, NOW)


def test_too_many_children_are_left_out_of_a_result():
    children = [f"{n:036}" for n in range(1000)]
    (record,) = outcomes().succeeded(MEMBER, 5, NOW, children).records
    assert (read(record).value, read(record).children) == (5, [])


@pytest.mark.parametrize(
    "arguments",
    [["x" * 10**6], ["\U0001f600" * SIZE] * 100, [nested(DEPTH)], list(range(SIZE))],
    ids=["long", "escaped", "deep", "many"],
)
def test_a_failure_over_a_limit_is_cut_and_keeps_its_class(arguments):
    traceback = "Traceback" + "x" * 10**6 + "the end"
    task = structs.replace(MEMBER, chain=[{"task": "next"}])
    effects = outcomes().failed(task, KeyError(*arguments), NOW, traceback)
    assert len(effects.records) == 2
    for result in map(read, effects.records):
        error = read_exception(result.value)
        assert (type(error), str(error.args[0])[:4]) == (KeyError, str(arguments[0])[:4])
        assert (result.traceback[:9], result.traceback[-7:]) == ("Traceback", "the end")
    (part,) = effects.parts
    assert results.load_stored(part.payload, "json", LIMITS)[3]["exc_type"] == "KeyError"


def test_an_errback_is_sent_however_large_the_exception():
    takes_failure = APP.task(name="alert")(lambda request, error, traceback: None).policy
    task = TaskMessage(id="one", name="add", errbacks=[{"task": "alert"}])
    (send,) = outcomes(alert=takes_failure).failed(task, KeyError("x" * 2**21), NOW).sends
    assert len(send.message.headers[FAILURE_HEADER]) <= 2**16
    assert json.loads(send.message.headers[FAILURE_HEADER])[0]["exc_type"] == "KeyError"


@pytest.mark.parametrize(
    ("ids", "limits", "cause"),
    [(["x" * SIZE], LIMITS, "over the limit"), (["x"] * 500_000, Limits(), "500,000 values")],
    ids=["large", "many"],
)
def test_a_command_that_workers_would_skip_is_refused(ids, limits, cause):
    with pytest.raises(EncodeError, match=f"the command revoke .*{cause}"):
        requests.write_command(requests.Command("revoke", {"task_id": ids}), "json", 1, 0, limits)
