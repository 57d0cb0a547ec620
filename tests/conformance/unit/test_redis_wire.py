"""The suite's own Redis key names and envelopes."""

import json
import re

import pytest

from celery_conform.wire.messages import task_message
from celery_conform.wire.redis_envelope import unwrap, wrap
from celery_conform.wire.redis_keys import priority_list, topic_pattern


@pytest.mark.parametrize(
    ("priority", "suffix"),
    [(0, ""), (2, ""), (3, "\x06\x163"), (8, "\x06\x166"), (200, "\x06\x169")],
)
def test_priority_lists(priority, suffix):
    assert priority_list("q", priority) == f"q{suffix}"


@pytest.mark.parametrize(
    ("pattern", "key", "matches"),
    [
        ("a.*.c", "a.b.c", True),
        ("a.*", "a.b.c", False),
        ("a.#", "a.b.c", True),
        ("a+", "aa", False),
    ],
)
def test_topic_patterns(pattern, key, matches):
    assert bool(re.match(topic_pattern(pattern), key)) == matches


def test_an_envelope_opens_to_the_message_that_was_wrapped():
    message = task_message("add", "1", ["é"], {"y": 2})
    opened = unwrap(json.dumps(wrap(message, "q")).encode())
    assert (opened.arguments, opened.headers) == ((["é"], {"y": 2}), message.headers)
    assert (opened.exchange, opened.routing_key) == ("", "q")


@pytest.mark.parametrize(
    "entry", [b"\xff", b"no", b"[]", b"null", b"{}", b'{"properties": {}, "body": 1}']
)
def test_a_broken_envelope_counts_against_the_implementation(entry):
    with pytest.raises(AssertionError):
        unwrap(entry)
