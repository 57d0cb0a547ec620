"""What a result reader makes of the records and replies that workers write."""

import time

import pytest

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    LARGE_TEXT,
    MISLEADING_VALUES,
    PLAIN_VALUES,
    RESULT_PREFIXES,
    TYPED_VALUES,
    exactly,
)
from celery_conform.wire.messages import ABSENT, exception, new_id, present, result_record

VALUES = {"null": None, "false": False, "object": PLAIN_VALUES, "like-an-error": exception("no")}
ERRORS = {
    "FAILURE": ("FAILURE", exception("it broke")),
    "REVOKED": (
        "REVOKED",
        exception("expired", type="TaskRevokedError", module="celery.exceptions"),
    ),
}
UNFINISHED = {
    "STARTED": ("STARTED", {"pid": 1, "hostname": "w1@host"}),
    "RETRY": ("RETRY", exception("again")),
    "custom": ("PROGRESS", {"done": 1}),
}
SHORT_SECONDS = 1


def read_stored(reader, status, result, id=None, **fields):
    id = id or new_id()
    reader.results.write(id, result_record(id, status, result, **fields))
    return reader.wait(id)


def begin_waiting(reader, id):
    """Returns when the reader has looked at the key, and found no outcome there."""
    key = reader.results.key(id)
    with reader.results.watch() as watch:
        reader.start_waiting(id)
        reader.adapter.until(
            lambda: [name for name, *_ in watch.commands(key) if b"SUBSCRIBE" not in name],
            f"the reader to look at the key {key}",
        )


@checks("RESULT-012")
@variants("value", VALUES)
def test_reads_a_stored_value(reader, value):
    assert exactly(read_stored(reader, "SUCCESS", value)) == exactly({"value": value})


def assert_reads_unusual_values(reader):
    for value in [*MISLEADING_VALUES, LARGE_TEXT]:
        is_same = exactly(reader.outcome("SUCCESS", value)) == exactly({"value": value})
        assert is_same, f"the caller to be given the value {exactly(value)[:20]}"


def assert_times_out(reader, id):
    started = time.monotonic()
    assert reader.wait(id, SHORT_SECONDS) == {"timeout": True}, "the wait to end in a timeout"
    assert time.monotonic() - started > 0.9 * SHORT_SECONDS, "the wait to last until the timeout"


@checks("RESULT-012")
def test_reads_empty_and_large_values(reader):
    assert_reads_unusual_values(reader)


@checks("RESULT-012")
def test_reads_the_key_after_it_subscribes(reader):
    id = new_id()
    with reader.results.watch() as watch:
        begin_waiting(reader, id)
        reader.results.write(id, result_record(id, "SUCCESS", 5))
        assert reader.adapter.reply() == {"value": 5}

        def has_left_no_gap():
            names = [name for name, *_ in watch.commands(reader.results.key(id))]
            if b"SUBSCRIBE" not in names:  # It polls.
                return True
            later = set(names[names.index(b"SUBSCRIBE") :])
            return later - {b"SUBSCRIBE", b"UNSUBSCRIBE", b"SET", b"PUBLISH"}

        reader.adapter.until(has_left_no_gap, "the key to be read after SUBSCRIBE")


@checks("RESULT-036")
def test_times_out_and_can_wait_again(reader):
    id = new_id()
    reader.results.write(id, result_record(id, *UNFINISHED["STARTED"]))
    assert_times_out(reader, id)
    reader.results.write(id, result_record(id, "SUCCESS", 5))
    assert reader.wait(id) == {"value": 5}, "the value, in a second wait"


@checks("RESULT-012", "RESULT-014")
def test_waits_for_a_value_that_comes_later(reader):
    id, value = new_id(), new_id()
    begin_waiting(reader, id)
    reader.results.write(id, result_record(id, "SUCCESS", value))
    assert reader.adapter.reply() == {"value": value}


@checks("RESULT-013")
@variants("outcome", ERRORS)
def test_reports_an_error(reader, outcome):
    assert "exception" in read_stored(reader, *outcome)


@checks("RESULT-013")
def test_reports_an_error_that_comes_later(reader):
    begin_waiting(reader, id := new_id())
    reader.results.write(id, result_record(id, *ERRORS["FAILURE"]))
    assert "exception" in reader.adapter.reply(), "the caller to be given an error"


@checks("RESULT-014")
@variants("state", UNFINISHED)
def test_waits_through_an_unfinished_state(reader, state):
    id, value = new_id(), new_id()
    reader.results.write(id, result_record(id, *state))
    begin_waiting(reader, id)
    reader.results.write(id, result_record(id, *state))
    reader.results.write(id, result_record(id, "SUCCESS", value))
    assert reader.adapter.reply() == {"value": value}


@checks("RESULT-015")
@variants(
    "error",
    {
        "one-message": exception("it broke"),
        "any-values": exception(7, "it broke", {"a": [None]}),
        "bare-string": exception() | {"exc_message": "it broke"},
        "unknown-type": exception("it broke", type="OutOfCheese", module="shop.errors"),
        "no-module": exception("it broke", type="OutOfCheese", module=ABSENT),
        "null-module": exception("it broke", type="OutOfCheese", module=None),
    },
)
def test_reports_what_went_wrong(reader, error):
    reported = read_stored(reader, "FAILURE", error, traceback="line 1")["exception"]
    assert reported["type"] == error["exc_type"]
    assert "it broke" in reported["message"]


@checks("RESULT-015")
@variants("message", {"empty": [], "absent": ABSENT})
def test_reports_an_error_that_has_no_message(reader, message):
    error = present(exception(type="OutOfCheese", module="shop.errors") | {"exc_message": message})
    assert read_stored(reader, "FAILURE", error)["exception"]["type"] == "OutOfCheese"


@checks("RESULT-016")
@variants(
    "fields",
    {
        "unknown-keys": {"name": "tasks.add", "worker": "w1@host", "colour": ["red"]},
        "children": {"children": [[["child-id", None], None]], "parent_id": "parent-id"},
        "null": dict.fromkeys(["traceback", "children", "date_done"]),
        "absent": dict.fromkeys(["traceback", "children", "date_done"], ABSENT),
        "no-offset": {"date_done": "2026-01-02T03:04:05.678901"},
    },
)
def test_accepts_the_records_of_any_worker(reader, fields):
    assert read_stored(reader, "SUCCESS", 5, **fields) == {"value": 5}


@checks("RESULT-017")
def test_reads_any_form_of_id(reader):
    assert read_stored(reader, "SUCCESS", 5, id=f"order:42/é[*] {new_id()}") == {"value": 5}


@checks("RESULT-017")
def test_ignores_the_results_of_other_tasks(reader):
    id, value = new_id(), new_id()
    begin_waiting(reader, id)
    for other in (new_id(), "not-a-uuid", f"{id}-2"):
        reader.results.write(other, result_record(other, "SUCCESS", "not this one"))
    reader.results.write(id, result_record(id, "SUCCESS", value))
    assert reader.adapter.reply() == {"value": value}


@checks("RESULT-018")
def test_leaves_the_record_as_it_is(reader):
    id = new_id()
    record = result_record(id, "SUCCESS", 5)
    reader.results.write(id, record)
    assert reader.wait(id) == {"value": 5}
    assert read_stored(reader, "SUCCESS", 6) == {"value": 6}  # Any tidying up is now done.
    assert reader.results.read(id) == record
    assert 3000 < reader.results.client.ttl(reader.results.key(id)) <= 3600, "the same expiry"


@checks("RESULT-019")
def test_calls_no_function_that_a_record_names(reader, tmp_path):
    folder = tmp_path / "made-by-the-reader"
    assert "exception" in read_stored(
        reader, "FAILURE", exception(str(folder), type="mkdir", module="os")
    )
    assert not folder.exists()


@checks("ENC-013", needs=["redis-results"])
@variants("sample", TYPED_VALUES)
def test_decodes_typed_values(reader, sample):
    value, form = sample
    assert read_stored(reader, "SUCCESS", {"deep": [form]}) == {"value": {"deep": [value]}}


@checks("RESULT-020", needs=["redis-results"])
@variants("prefix", RESULT_PREFIXES)
def test_prefixes_the_key_and_the_channel(harness, prefix):
    reader = harness.reader(result_key_prefix=prefix[0])
    reader.results.prefix = prefix[1]
    id = new_id()
    begin_waiting(reader, id)
    reader.results.write(id, result_record(id, "SUCCESS", 5))
    assert reader.adapter.reply() == {"value": 5}


@pytest.fixture
def caller(harness):
    return harness.reader(results="rpc")


@checks("RESULT-025")
@variants("value", VALUES)
def test_reads_the_value_of_a_reply(caller, value):
    request = caller.send()
    caller.reply(request, "SUCCESS", value)
    assert exactly(caller.wait(request.headers["id"])) == exactly({"value": value})


@checks("RESULT-025")
@variants("outcome", ERRORS)
def test_reports_the_error_of_a_reply(caller, outcome):
    request = caller.send()
    caller.reply(request, *outcome)
    assert "exception" in caller.wait(request.headers["id"])


@checks("RESULT-041")
def test_reports_what_went_wrong_in_a_reply(caller):
    error = exception("it broke", type="OutOfCheese", module="shop.errors")
    reported = caller.outcome("FAILURE", error)["exception"]
    assert reported["type"] == "OutOfCheese", "the error's exc_type"
    assert "it broke" in reported["message"], "the error's message"


@checks("RESULT-026")
def test_waits_through_unfinished_replies(caller):
    request = caller.send()
    caller.start_waiting(request.headers["id"])
    for state in [*UNFINISHED.values(), ("SUCCESS", 5)]:
        caller.reply(request, *state)
    assert caller.adapter.reply() == {"value": 5}


@checks("RESULT-027")
def test_keeps_replies_that_come_out_of_order(caller):
    first, second = caller.send(), caller.send()
    caller.reply(second, "SUCCESS", "second")
    caller.reply(first, "SUCCESS", "first")
    assert caller.wait(first.headers["id"]) == {"value": "first"}
    assert caller.wait(second.headers["id"]) == {"value": "second"}


@checks("RESULT-027")
def test_keeps_the_outcome_among_early_replies(caller):
    first, second = caller.send(), caller.send()
    for state in [*UNFINISHED.values(), ("SUCCESS", "second")]:
        caller.reply(second, *state)
    caller.reply(first, "SUCCESS", "first")
    assert caller.wait(first.headers["id"]) == {"value": "first"}
    assert caller.wait(second.headers["id"]) == {"value": "second"}


@checks("RESULT-025")
def test_reads_empty_and_large_replies(caller):
    assert_reads_unusual_values(caller)


@checks("RESULT-037")
def test_times_out_and_can_wait_for_the_reply_again(caller):
    request = caller.send()
    caller.reply(request, *UNFINISHED["STARTED"])
    assert_times_out(caller, request.headers["id"])
    caller.reply(request, "SUCCESS", 5)
    assert caller.wait(request.headers["id"]) == {"value": 5}, "the value, in a second wait"
