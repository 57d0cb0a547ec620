import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_wire.brokers.rabbitmq import frames
from celery_wire.brokers.rabbitmq.messages import Incoming, Outgoing
from celery_wire.brokers.rabbitmq.record_copies import record_copy, record_number

QUEUE = "celery-wire.cut-off.célery"
PLAIN = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "application_headers": {"task": "add", "id": "1"},
    "delivery_mode": 2,
    "correlation_id": "1",
}


def delivered(message):
    header = bytes(frames.PROPERTIES_OFFSET) + message.written
    return Incoming("consumer", 1, False, "", "celery", header, message.body)


def copy_of(properties, number=7):
    return delivered(record_copy(delivered(Outgoing.of(b"body", properties)), number, QUEUE))


@given(
    st.dictionaries(
        st.text("abcd", min_size=1), st.none() | st.text() | st.lists(st.integers(0, 9))
    ),
    st.integers(1, 2**62),
)
def test_a_copy_is_the_message_with_its_number(headers, number):
    copy = copy_of(PLAIN | {"application_headers": headers}, number)

    assert copy.body == b"body"
    assert copy.properties == PLAIN | {
        "application_headers": headers
        | {"celery-wire-record": str(number), "celery-wire-cut-off": QUEUE}
    }
    assert record_number(copy.content_header) == number


@pytest.mark.parametrize(
    "difference",
    [
        {"delivery_mode": 1},
        {"expiration": "1000"},
        {"user_id": "producer"},
        *(
            {"application_headers": PLAIN["application_headers"] | {name: value}}
            for name, value in [
                ("CC", ["other"]),
                ("x-death", [{"queue": "celery"}]),
                ("x-first-death-queue", "celery"),
                ("x-delivery-count", 3),
                ("celery-wire-record", "99"),
                ("celery-wire-cut-off", "other"),
            ]
        ),
    ],
    ids=str,
)
def test_a_copy_keeps_nothing_that_would_drop_or_divert_it(difference):
    copy = copy_of(PLAIN | difference)

    assert copy.properties == copy_of(PLAIN).properties
    assert record_number(copy.content_header) == 7


def test_a_message_with_no_properties_can_be_copied():
    assert copy_of({}).properties == {
        "application_headers": {"celery-wire-record": "7", "celery-wire-cut-off": QUEUE},
        "delivery_mode": 2,
    }


def test_another_message_has_no_number():
    assert record_number(delivered(Outgoing.of(b"", PLAIN)).content_header) is None
