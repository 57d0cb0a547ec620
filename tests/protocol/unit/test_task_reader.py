import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from celery_wire import DecodeError, InvalidTaskError
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.task import write_task
from celery_wire.protocol.task_reader import read_task, salvage_task
from tests.support.messages import json_values, message, tasks

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("headers", "field", "value"),
    [
        ({"retries": None}, "retries", 0),
        ({"retries": 2.0}, "retries", 2),
        ({"retries": "2"}, "retries", 2),
        ({"eta": "2030-01-01T12:00:00"}, "eta", NOON),
        ({"eta": "2030-01-01T12:00:00.000Z"}, "eta", NOON),
        ({"expires": "2030-01-01T17:30:00+05:30"}, "expires", NOON),
        ({"timelimit": [30, 20.5]}, "time_limit", 30),
        ({"timelimit": [30, 20.5]}, "soft_time_limit", 20.5),
        ({"timelimit": [0, None]}, "time_limit", None),
        ({"shadow": 5}, "shadow", None),
        ({"trace": "a", "x-death": [], "lang": "go"}, "custom_headers", {"trace": "a"}),
    ],
)
def test_headers_are_read_leniently(headers, field, value):
    assert getattr(read_task(message(**headers), Limits()), field) == value


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        (message(id=None), "id"),
        (message(task=["add"]), "task"),
        (message(eta=""), "eta"),
        (message(eta=0), "eta"),
        (message(expires="soon"), "expires"),
        (message(timelimit=5), "timelimit"),
        (message(timelimit=["a", "b"]), "timelimit"),
        (message(timelimit=[10**400, None]), "timelimit"),
        (message(None), "body"),
        (message([[], {}]), "body"),
        (message([None, {}, {}]), "args"),
        (message([[], None, {}]), "kwargs"),
        (message([[], {}, {"chain": 5}]), "chain"),
        (Message(b"[]", "application/json"), "task"),
    ],
)
def test_an_invalid_task_names_its_field(sent, named):
    with pytest.raises(InvalidTaskError, match=named):
        read_task(sent, Limits())


@pytest.mark.parametrize(
    ("sent", "task_id"),
    [
        (message(b"{"), "one"),
        (message(id=[5]), None),
        (Message(b'{"id": "two", "task": "add", "eta": ""}', "application/json"), "two"),
        (Message(b"{", "application/json"), None),
    ],
)
def test_the_id_is_salvaged_where_it_is_readable(sent, task_id):
    assert getattr(salvage_task(sent, Limits()), "id", None) == task_id


@given(tasks)
def test_a_task_survives_being_written_wrapped_and_read(task):
    raw = envelope.wrap(write_task(task), "", "celery", "tag")
    back = read_task(envelope.unwrap(raw, "celery", Limits()).message, Limits())
    filled_in = {"root_id": None, "argsrepr": None, "kwargsrepr": None, "correlation_id": None}
    assert structs.replace(back, **filled_in) == task


header_names = st.sampled_from(
    ["task", "id", "eta", "expires", "retries", "timelimit", "group", "group_index", "compression"]
)
bodies = json_values | st.tuples(json_values, json_values, json_values) | st.binary(max_size=8)


@given(bodies, st.dictionaries(header_names, json_values, max_size=2))
def test_any_message_is_read_or_refused_with_one_of_two_errors(body, headers):
    sent = message(body, **headers)
    with suppress(DecodeError, InvalidTaskError):
        assert read_task(sent, Limits()).id == str(sent.headers["id"])
    salvaged = salvage_task(sent, Limits())
    assert salvaged is None or salvaged.id == str(sent.headers["id"])


envelope_keys = st.sampled_from(["body", "headers", "properties", "content-type"])


@given(st.dictionaries(envelope_keys, json_values).map(json.dumps).map(str.encode) | st.binary())
def test_marking_any_envelope_redelivered_changes_nothing_else(raw):
    before = envelope.unwrap(raw, "celery", Limits())
    after = envelope.unwrap(envelope.amend(raw, Limits(), {}, True), "celery", Limits())
    assert (after.message.body, after.defect) == (before.message.body, before.defect)
    assert after.redelivered or after.defect
