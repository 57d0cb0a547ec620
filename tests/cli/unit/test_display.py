"""What an operator is shown of a message and of settings."""

import json

import pytest

from celery_wire.admin.tasks import may_hide_arguments, summarise
from celery_wire.brokers.redis.entries import read_route, write_entry
from celery_wire.client.masking import MASK, masked
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.safety.kept import Failure, Label, Retention
from tests.support.messages import delivery, message

PICKLE = "application/x-python-serialize"


@pytest.mark.parametrize(
    ("given", "hides"),
    [
        (message(([2, "a"], {}, {})), False),
        (
            message(([2, "a"], {"b": [None]}, {}), argsrepr="(2, 'a')", kwargsrepr="{'b': [None]}"),
            False,
        ),
        (message((["secret"], {}, {}), argsrepr="(...)"), True),
        (message(([12345, 123], {}, {}), argsrepr="(12345, 123)"), False),
        (message(([12345, 123], {}, {}), argsrepr="(12345, ***)"), True),
        (message(([1.5, 5], {}, {}), argsrepr="(1.5, ***)"), True),
        (message(([7, {"secret": 7}], {}, {}), argsrepr="(7, ***)"), True),
        (message(([], {"a": {"b": "secret"}}, {}), kwargsrepr="{'a': '***'}"), True),
        (message(([], {}, {"chain": [{"options": {"argsrepr": "*"}}]})), True),
        (message(b"broken"), False),
        (message(b"pickled", PICKLE, argsrepr="(...)"), True),
    ],
)
def test_a_body_is_hidden_unless_its_display_text_has_all_of_it(given, hides):
    assert may_hide_arguments(given, Limits()) is hides


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (delivery(), ("add", "(2, 3)", "{}")),
        (delivery(argsrepr="(...)"), ("add", "(...)", "{}")),
        (delivery(b"pickled", PICKLE, argsrepr="(1,)", kwargsrepr="{}"), ("add", "(1,)", "{}")),
        (delivery(b"pickled", PICKLE), ("add", None, None)),
        (delivery(b"broken", task=7), (None, None, None)),
    ],
)
def test_arguments_are_their_display_text(given, shown):
    summary = summarise(given, Limits())
    assert (summary.task, summary.args, summary.kwargs) == shown


@pytest.mark.parametrize(
    "setting", ["beat_schedule", "CELERYBEAT_SCHEDULE", "CELERY_BEAT_SCHEDULE"]
)
def test_beat_entries_lose_their_arguments(setting):
    entries = {
        "sync('a')": {"task": "sync", "args": ["a"], "options": {"queue": "q", "link": {}}},
        "sync('b')": {"task": {"task": "sync", "kwargs": {"b": 1}}, "kwargs": {}},
    }
    assert masked({setting: entries})[setting] == {
        "sync(...)": {"task": "sync", "args": MASK, "options": {"queue": "q", "link": MASK}},
        "sync(...) 2": {"task": "sync", "kwargs": {}},
    }


@pytest.mark.parametrize(
    ("entry", "route"),
    [
        (write_entry(b'{"a": ["b", "c"]}', 'q",é]'), ("", 'q",é]')),
        (json.dumps([{"a": 1}, "orders", "eu.new"]).encode(), ("orders", "eu.new")),
        (json.dumps([{}, None, "celery"]).encode(), ("", "celery")),
        (b"", None),
    ],
)
def test_a_claims_route_is_read_from_its_end(entry, route):
    assert read_route(entry[-2048:]) == route


def test_a_traceback_keeps_both_ends_and_fits_a_frame():
    label = Label.new("\U0001f600" * 9999, 0, "w")
    failure = Failure(delivery(), label, "first" + "\U0001f600\ud800" * 50_000 + "last")
    fields = failure.fields(Retention(60, 1, 1))
    assert (fields["traceback"][:5], fields["traceback"][-4:]) == ("first", "last")
    assert len(json.dumps(fields)) < 50_000
    assert fields["expires"] == "60.0"
