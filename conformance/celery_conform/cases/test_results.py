"""The results that a worker stores in Redis, or sends to a reply queue."""

from datetime import timedelta

import pytest

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    ERROR_LINES,
    LARGE_TEXT,
    MISLEADING_VALUES,
    PLAIN_VALUES,
    RESULT_PREFIXES,
    WRITTEN_FORMS,
    exactly,
)
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import raises, returns
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import (
    ABSENT,
    JSON,
    MSGPACK,
    Fields,
    exception,
    from_now,
    new_id,
    present,
    read_time,
    result_record,
)
from celery_conform.wire.results import read_record

VALUES = {"nothing": None, "false": False, "object": PLAIN_VALUES}
ENDINGS = {"returns": returns(5), "raises": raises("it broke")}
ROUNDING = timedelta(seconds=1)


@pytest.fixture
def worker(storing_worker):
    return storing_worker


def assert_published_once_set(worker, task):
    key = worker.results.key(task.id)
    with worker.results.watch() as watch:
        record = task.send().result()
        worker.adapter.until(
            lambda: any(
                each[0] == b"PUBLISH" and read_record(each[2]) == record
                for each in watch.commands(key)
            ),
            f"the record on the channel {key}",
        )
        carriers = [name for name, *rest in watch.commands(key) if record["status"] in str(rest)]
    assert carriers[0] != b"PUBLISH", "the key to be set before the record is published"


@checks("RESULT-001", "RESULT-003")
def test_stores_the_value_under_the_task_id(worker):
    task = worker.send(task_id=f"order:42/é {new_id()}")
    record = task.result()
    assert (record["task_id"], record["status"], record["result"]) == (
        task.id,
        "SUCCESS",
        task.value,
    )


@checks("RESULT-001")
def test_stores_the_result_of_the_smallest_message(worker):
    task = worker.prepare()
    task.message.headers = Fields(task=PROBE_TASK, id=task.id)
    task.message.properties = Fields()
    assert task.send().result()["result"] == task.value, "the task's value in its result"


@checks("RESULT-001", needs=["protocol-1"])
def test_stores_the_result_of_a_protocol_1_message(worker):
    task = worker.send(protocol=1)
    assert task.result()["result"] == task.value, "the task's value in its result"


@checks("RESULT-002")
def test_publishes_the_record(worker):
    assert_published_once_set(worker, worker.prepare())


@checks("RESULT-002")
def test_publishes_a_failure(worker):
    assert_published_once_set(worker, worker.prepare(raises("it broke")))


@checks("RESULT-002", needs=["expires"])
def test_publishes_the_record_of_an_expired_task(worker):
    assert_published_once_set(worker, worker.prepare(expires=from_now(-60).isoformat()))


@checks("RESULT-001")
def test_replaces_the_state_of_an_earlier_attempt(worker):
    task = worker.prepare()
    worker.results.write(task.id, result_record(task.id, "RETRY", exception("again")))
    assert task.send().result()["result"] == task.value, "the task's value in place of RETRY"


@checks("RESULT-001", needs=["msgpack"])
def test_stores_json_for_a_msgpack_task(harness):
    task = harness.worker(results="redis", accept=["json", "msgpack"]).prepare()
    payload = task.message.payload
    task.message.content_type = MSGPACK
    task.message.encode(payload)
    assert task.send().result()["result"] == task.value, "the task's value, in JSON"


def assert_reports_unusual_values(worker):
    for value in [*MISLEADING_VALUES, LARGE_TEXT]:
        is_same = exactly(worker.send(returns(value)).result()["result"]) == exactly(value)
        assert is_same, f"the value {exactly(value)[:20]} in the result"


@checks("RESULT-003")
def test_stores_empty_and_large_values(worker):
    assert_reports_unusual_values(worker)


@checks("RESULT-003")
@variants("value", VALUES)
def test_stores_any_value(worker, value):
    record = worker.send(returns(value)).result()
    assert exactly([record["status"], record["result"]]) == exactly(["SUCCESS", value])


@checks("RESULT-004")
def test_stores_an_exception(worker):
    record = worker.send(raises("it broke")).result()
    assert record["status"] == "FAILURE"
    assert_valid("exception", record["result"])


@checks("RESULT-005")
@variants("ending", ENDINGS)
def test_stores_a_valid_record(worker, ending):
    assert_valid("result", worker.send(ending).result())


@checks("RESULT-006")
def test_stores_a_complete_record(worker):
    success, failure = (worker.send(ending).result() for ending in ENDINGS.values())
    assert {"traceback", "children", "date_done"} <= success.keys() & failure.keys(), (
        "both results to have traceback, children and date_done"
    )
    assert_valid("exception", failure["result"])
    assert "exc_module" in failure["result"]
    assert isinstance(failure["result"]["exc_message"], list)


@checks("RESULT-007")
def test_gives_the_key_an_expiry(worker):
    task = worker.send()
    task.result()
    key = worker.results.key(task.id)
    worker.adapter.until(lambda: worker.results.client.ttl(key) > 0, f"an expiry on {key}")


def assert_reports_the_message_of_an_error(worker):
    error = worker.send(raises("\n".join(ERROR_LINES))).result()["result"]
    assert_valid("exception", error)
    message = error["exc_message"]
    is_whole = all(line in str(message) for line in ERROR_LINES)
    assert is_whole, f"the error's lines {ERROR_LINES} in exc_message, but it is {message!r}"


@checks("RESULT-030")
def test_stores_the_message_of_an_error(worker):
    assert_reports_the_message_of_an_error(worker)


@checks("RESULT-031")
def test_stores_the_time_at_which_the_task_ended(worker):
    sent_at = from_now(0)
    if (text := worker.send().result().get("date_done")) is not None:
        is_true = sent_at - ROUNDING <= read_time(text) <= from_now(0) + ROUNDING
        assert is_true, f"a date_done of about {sent_at}, not {text}"


@checks("RESULT-032")
def test_keeps_a_result_for_an_hour(worker):
    task = worker.send()
    task.result()
    worker.send().result()  # An expiry may be set by a second command.
    seconds = worker.results.client.ttl(worker.results.key(task.id))
    assert seconds == -1 or seconds > 3500, f"a result that lasts an hour, not {seconds} s"


@checks("RESULT-009")
def test_keeps_a_stored_success(worker):
    task = worker.prepare(raises("it broke"))
    record = result_record(task.id, "SUCCESS", "the first outcome")
    worker.results.write(task.id, record)
    task.send()
    worker.send().result()
    assert worker.results.read(task.id) == record


@checks("ENC-010", needs=["results"])
@variants("sample", WRITTEN_FORMS)
def test_writes_typed_values(worker, sample):
    value, forms = sample
    stored = worker.send(returns({"deep": [value]})).result()["result"]
    assert stored in [{"deep": [form]} for form in forms]


@checks("RESULT-029", needs=["results"])
def test_stores_no_result_when_asked_not_to(worker):
    ignored = worker.send(ignore_result=True)
    ignored.runs()
    worker.send(ignore_result=False).result()
    assert worker.record(ignored.id) is None


@checks("RESULT-008")
def test_stores_failure_for_an_unknown_task(worker):
    record = worker.send(name="conform.unknown").result()
    assert_valid("exception", record["result"])
    assert (record["status"], record["result"]["exc_type"]) == ("FAILURE", "NotRegistered")


@checks("RESULT-011", needs=["redis-results"])
@variants("prefix", RESULT_PREFIXES)
def test_prefixes_the_key_and_the_channel(harness, prefix):
    worker = harness.worker(results="redis", result_key_prefix=prefix[0])
    worker.results.prefix = prefix[1]
    assert_published_once_set(worker, worker.prepare())


@pytest.fixture
def replying_worker(harness):
    return harness.worker(results="rpc")


def final_reply(task):
    """The reply that holds the outcome of the task, which this sends."""
    worker, id = task.worker, task.message.properties.get("correlation_id", task.id)
    task.send()
    worker.result(id)
    return worker.reply_queue.messages(id)[-1]


@checks("RESULT-022")
@variants("correlation_id", {"own": "chosen-by-the-caller", "absent": ABSENT})
def test_replies_with_the_correlation_id(replying_worker, correlation_id):
    task = replying_worker.prepare()
    properties = present(task.message.properties | {"correlation_id": correlation_id})
    task.message.properties = properties
    reply = final_reply(task)
    assert reply.payload["task_id"] == task.id
    assert (reply.content_type, reply.exchange) == (JSON, "")
    assert reply.routing_key == properties["reply_to"]


@checks("RESULT-023")
@variants("value", VALUES)
def test_replies_with_the_value(replying_worker, value):
    task = replying_worker.prepare(returns(value))
    record = final_reply(task).payload
    assert (record["task_id"], record["status"]) == (task.id, "SUCCESS")
    assert exactly(record["result"]) == exactly(value)


@checks("RESULT-023")
def test_replies_with_empty_and_large_values(replying_worker):
    assert_reports_unusual_values(replying_worker)


@checks("RESULT-023")
def test_replies_with_the_exception(replying_worker):
    task = replying_worker.prepare(raises("it broke"))
    record = final_reply(task).payload
    assert (record["task_id"], record["status"]) == (task.id, "FAILURE")
    assert_valid("exception", record["result"])


@checks("RESULT-024")
@variants("reply_to", {"absent": ABSENT, "gone": "a-queue-that-is-gone"})
def test_runs_a_task_that_nobody_waits_for(replying_worker, reply_to):
    task = replying_worker.prepare()
    task.message.properties = present(task.message.properties | {"reply_to": reply_to})
    task.send().runs()
    assert final_reply(replying_worker.prepare()).payload["status"] == "SUCCESS"
