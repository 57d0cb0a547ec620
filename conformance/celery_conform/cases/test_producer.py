"""What a producer puts in a task message, on any broker."""

import zlib
from datetime import UTC, datetime, timedelta, timezone

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    BIG_INTEGERS,
    LARGE_TEXT,
    PLAIN_VALUES,
    WRITTEN_FORMS,
    exactly,
)
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import JSON, MSGPACK, ZLIB, from_now, read_json, read_time

INDIA = timezone(timedelta(hours=5, minutes=30))
ROUNDING = timedelta(seconds=1)
# The second is an afternoon both in UTC and in the adapter's zone, and in the first week of 2036.
# A format with a 12-hour clock, or with the year of the week, gets it wrong.
STARTS = [datetime(2035, 1, 2, 3, 4, 5, tzinfo=INDIA), datetime(2035, 12, 31, 13, 4, 5, tzinfo=UTC)]
# The second does not fit in 32 bits as milliseconds.
DELAYS = [600, 60 * 86400]


@checks("TASK-001", "AMQP-001", "AMQP-002", "REDIS-001")
def test_names_the_task_in_a_message_on_the_default_queue(producer):
    assert producer.send(2, 3).headers["task"] == PROBE_TASK


@checks("TASK-001")
def test_sends_the_name_as_it_was_given(producer):
    name = "Shop::Orders#ship"
    producer.submit(name=name)
    assert producer.take().headers["task"] == name


@checks("TASK-002")
def test_sends_the_id_that_it_reports(producer):
    reported = producer.submit()
    id = producer.take().headers["id"]
    assert isinstance(id, str)
    assert id != ""
    assert reported in (id, None)  # None: the library does not tell its caller.


@checks("TASK-003")
def test_gives_each_task_its_own_id(producer):
    ids = [producer.send(2, 3).headers["id"] for _ in range(5)]
    assert len(set(map(str, ids))) == 5


@checks("TASK-003")
def test_repeats_no_id_of_another_process(harness):
    # Two new processes, because a counter or a fixed seed gives the same ids in each.
    producers = [harness.producer(namespace=harness.namespace()) for _ in range(2)]
    ids = [str(each.send().headers["id"]) for each in producers for _ in range(3)]
    assert len(set(ids)) == len(ids), f"different ids, not {ids}"


@checks("TASK-032")
def test_sends_large_arguments(producer):
    is_whole = producer.send(LARGE_TEXT).arguments[0] == [LARGE_TEXT]
    assert is_whole, "256 KiB of arguments to arrive unchanged"


@checks("TASK-034")
def test_carries_nothing_over_to_the_next_task(harness, producer):
    options = {
        "eta": {"countdown": 600},
        "expires": {"expires": 3600},
        "time-limits": {"time_limit": 30, "soft_time_limit": 20},
        "priority": {"priority": 5},
        "routing": {"queue": "other"},
    }
    claimed = [each for each in options if harness.run.manifest.claims("producer", each)]
    given = {name: value for each in claimed for name, value in options[each].items()}
    before = producer.send()
    producer.send(1, kwargs={"x": 2}, **given)
    after = producer.send()
    assert after.arguments == before.arguments, "no arguments of the task before"
    for name in ("eta", "expires"):
        assert after.headers.get(name) is None, f"no {name} on a task that was given none"
    assert after.headers.get("timelimit") in (None, [None, None]), "no time limits"
    assert after.properties.get("expiration") is None, "no expiration"
    assert after.properties.get("priority") == before.properties.get("priority"), "no new priority"


@checks("TASK-035")
def test_does_not_ignore_the_result_unasked(producer):
    assert not producer.send().headers.get("ignore_result"), (
        "ignore_result to be false, null or absent, since the caller did not ask for it"
    )


@checks("TASK-036")
def test_puts_a_single_task_in_no_group(producer):
    group = producer.send().headers.get("group")
    assert group is None, f"the header group to be null or absent, but it is {group!r}"


@checks("TASK-004", "TASK-005", "TASK-006")
@variants(
    "call",
    {
        "neither": ([], None),
        "positional": ([3, "two", 1], None),
        "keywords": ([], {"x": 1}),
        "both": ([{"x": 1}], {"y": [2]}),
    },
)
def test_sends_a_body_of_three_elements(producer, call):
    args, kwargs = call
    message = producer.send(*args, kwargs=kwargs)
    assert message.arguments == (args, kwargs or {})
    assert_valid("task-body-v2", message.payload)


@checks("TASK-007")
def test_sends_only_allowed_header_values(producer):
    assert_valid("task-headers-v2", producer.send().headers)


@checks("TASK-008")
def test_counts_retries_from_zero(producer):
    assert producer.send().headers["retries"] == 0


@checks("TASK-009")
def test_repeats_the_id_as_correlation_id(producer):
    message = producer.send()
    assert message.properties["correlation_id"] == message.headers["id"]


@checks("TASK-010")
def test_makes_a_new_task_its_own_root(producer):
    headers = producer.send().headers
    assert (headers["root_id"], headers.get("parent_id")) == (headers["id"], None)


@checks("ENC-001")
def test_labels_json_exactly(producer):
    assert producer.send().content_type == JSON


@checks("ENC-002")
def test_encodes_json_as_utf_8(producer):
    message = producer.send("é日🦀")
    assert message.content_encoding in ("utf-8", None)
    assert message.arguments[0] == ["é日🦀"]


@checks("ENC-003")
@variants("values", PLAIN_VALUES)
def test_sends_values_unchanged(producer, values):
    message = producer.send(*values, kwargs={"named": values})
    assert exactly(message.arguments) == exactly([values, {"named": values}])


@checks("ENC-004")
def test_sends_every_digit_of_large_integers(producer):
    assert producer.send(*BIG_INTEGERS).arguments[0] == BIG_INTEGERS


@checks("ENC-009")
@variants("sample", WRITTEN_FORMS)
def test_writes_typed_values(producer, sample):
    value, forms = sample
    message = producer.send({"deep": [value]}, kwargs={"named": value})
    assert message.arguments[0] in [[{"deep": [form]}] for form in forms]
    assert message.arguments[1] in [{"named": form} for form in forms]


@checks("ENC-014")
def test_labels_msgpack_and_writes_text_as_str(producer):
    message = producer.send("é", 1, kwargs={"x": 0.1}, serializer="msgpack")
    assert (message.content_type, message.content_encoding) == (MSGPACK, "binary")
    assert message.arguments == (["é", 1], {"x": 0.1})


@checks("ENC-016")
def test_compresses_as_a_zlib_stream(producer):
    message = producer.send("text" * 100, compression="zlib")
    assert message.headers["compression"] == ZLIB
    assert (message.content_type, message.content_encoding) in [(JSON, "utf-8"), (JSON, None)]
    assert message.payload == read_json(zlib.decompress(message.body))
    assert message.arguments[0] == ["text" * 100]


@checks("LIFE-008", "LIFE-009")
def test_sends_a_start_time_as_eta(producer):
    for start in STARTS:
        headers = producer.send(eta=start.isoformat()).headers
        assert_valid("task-headers-v2", headers)
        assert time_with_offset(headers["eta"]) == start


@checks("LIFE-008", "LIFE-009")
def test_sends_a_delay_as_eta(producer):
    for seconds in DELAYS:
        earliest = from_now(seconds) - ROUNDING
        eta = producer.send(countdown=seconds).headers["eta"]
        assert earliest <= time_with_offset(eta) <= from_now(seconds) + ROUNDING


@checks("LIFE-008", "LIFE-009", needs=["protocol-1"])
def test_sends_the_eta_in_a_protocol_1_body(harness):
    body = protocol_1_body(harness, eta=STARTS[0].isoformat())
    assert time_with_offset(body["eta"]) == STARTS[0]


@checks("LIFE-010", needs=["eta"])
def test_refuses_an_eta_without_a_zone(harness):
    producer = harness.producer(namespace=harness.namespace())
    assert "error" in producer.try_to_submit(eta="2035-01-02T03:04:05")
    twin = producer.send("twin", eta="2035-01-02T03:04:05+00:00")
    assert twin.arguments[0] == ["twin"], "nothing to be sent for the refused task"


@checks("LIFE-016")
def test_sends_an_expiry_time(producer):
    end = from_now(86400).replace(hour=13, microsecond=0).astimezone(INDIA)  # An afternoon.
    assert time_with_offset(producer.send(expires=end.isoformat()).headers["expires"]) == end


@checks("LIFE-016", needs=["protocol-1"])
def test_sends_the_expiry_in_a_protocol_1_body(harness):
    end = from_now(86400).astimezone(INDIA).replace(microsecond=0)
    body = protocol_1_body(harness, expires=end.isoformat())
    assert time_with_offset(body["expires"]) == end


def assert_sends_the_lifetime(producer, seconds, **options):
    earliest = from_now(seconds) - ROUNDING
    expires = producer.send(expires=seconds, **options).headers["expires"]
    assert earliest <= time_with_offset(expires) <= from_now(seconds) + ROUNDING


@checks("LIFE-016")
def test_sends_a_lifetime_as_an_expiry_time(producer):
    for seconds in DELAYS:
        assert_sends_the_lifetime(producer, seconds)


@checks("LIFE-016", needs=["eta"])
def test_counts_a_lifetime_from_the_send_and_not_from_the_eta(producer):
    assert_sends_the_lifetime(producer, 3600, countdown=600)


@checks("LIFE-027")
@variants(
    "limits",
    {
        "both": ({"time_limit": 30, "soft_time_limit": 20}, [30, 20]),
        "hard": ({"time_limit": 30}, [30, None]),
        "soft": ({"soft_time_limit": 20}, [None, 20]),
    },
)
def test_sends_time_limits_as_hard_then_soft(producer, limits):
    options, header = limits
    assert producer.send(**options).headers["timelimit"] == header


@checks("LIFE-027", needs=["protocol-1"])
def test_sends_time_limits_in_a_protocol_1_body(harness):
    body = protocol_1_body(harness, time_limit=30, soft_time_limit=20)
    assert body["timelimit"] == [30, 20]


@checks("RESULT-028")
def test_asks_for_no_result(producer):
    assert producer.send(ignore_result=True).headers["ignore_result"] is True
    assert producer.send().headers.get("ignore_result") is not True


@checks("TASK-022")
@variants("call", {"no-arguments": ([], None), "both": ([2, 3], {"x": 1})})
def test_sends_protocol_1_as_an_object(harness, call):
    args, kwargs = call
    body = harness.producer(protocol=1).send(*args, kwargs=kwargs).payload
    assert_valid("task-body-v1", body)
    assert body["task"] == PROBE_TASK
    assert (body.get("args", []), body.get("kwargs", {})) == (args, kwargs or {})


@checks("TASK-023")
def test_sends_protocol_1_without_the_task_header(harness):
    assert "task" not in harness.producer(protocol=1).send().headers


@checks("RESULT-021")
def test_names_a_reply_queue_that_exists(harness):
    producer = harness.producer(results="rpc")
    reply_to = producer.send().properties["reply_to"]
    assert isinstance(reply_to, str)
    assert reply_to != ""
    assert harness.broker == "redis" or producer.wire.exists(reply_to)


def protocol_1_body(harness, **options):
    body = harness.producer(protocol=1).send(1, **options).payload
    assert_valid("task-body-v1", body)
    return body


def time_with_offset(text):
    moment = read_time(text)
    assert datetime.fromisoformat(text).tzinfo, f"a UTC offset in {text!r}"
    return moment
