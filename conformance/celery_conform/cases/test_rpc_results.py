"""rpc results with several callers, and for tasks that do not simply return or raise.

These run even if the worker has Redis results too, which the cases of other features prefer.
"""

import pytest

from celery_conform.cases import checks, checks_command
from celery_conform.cases.test_results import assert_reports_the_message_of_an_error
from celery_conform.drivers.probe import HOLD, raises, retries, returns
from celery_conform.drivers.workflows import Flow
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import from_now, new_id
from celery_conform.wire.replies import ReplyQueue


@pytest.fixture
def worker(harness):
    return harness.worker(results="rpc")


def assert_ends_as(record, state):
    assert record["status"] == state, f"the outcome {state}, not {record['status']}"
    assert_valid("exception", record["result"])


@checks("RESULT-022")
def test_replies_to_each_caller(worker):
    first = worker.send()
    first.result()
    other_caller, second = ReplyQueue(worker.wire), worker.prepare()
    second.message.properties["reply_to"] = other_caller.name
    second.send()
    worker.adapter.until(lambda: other_caller.read(second.id), "a reply to the second caller")
    assert worker.record(second.id) is None, "no reply to the first caller for that task"


@checks("RESULT-022", needs=["retry"])
def test_replies_with_the_outcome_of_the_last_attempt(worker):
    record = worker.send(retries(), returns("again")).result()
    assert (record["status"], record["result"]) == ("SUCCESS", "again"), "the retry's value"
    assert_ends_as(worker.send(retries(), retries=3).result(), "FAILURE")


@checks("RESULT-022", needs=["expires"])
def test_replies_for_an_expired_task(worker):
    assert_ends_as(worker.send(expires=from_now(-60).isoformat()).result(), "REVOKED")


@checks("RESULT-022", needs=["chains"])
def test_replies_for_the_later_steps_of_a_failed_task(worker):
    flow = Flow(worker)
    flow.send(raises("it broke"), chain=[step := flow.signature()])
    assert_ends_as(flow.outcome(step), "FAILURE")


@checks("RESULT-033")
def test_replies_with_the_message_of_an_error(worker):
    assert_reports_the_message_of_an_error(worker)


@checks("RESULT-034")
def test_does_not_create_a_reply_queue_that_is_gone(worker):
    task = worker.prepare()
    task.message.properties["reply_to"] = gone = new_id()
    task.send().runs()
    worker.send().result()
    worker.wait_briefly()
    assert not worker.wire.exists(gone), "no queue for a caller that has gone"


@checks("RESULT-022", needs=["time-limits"])
def test_replies_for_a_task_that_runs_out_of_time(worker):
    assert_ends_as(worker.send(HOLD, timelimit=[0.5, None]).result(), "FAILURE")


@checks_command("RESULT-022", needs=["revoke"])
def test_replies_for_a_revoked_task(harness):
    node = harness.node(results="rpc")
    task = node.prepare()
    node.command("revoke", task_id=task.id)
    assert_ends_as(task.send().result(), "REVOKED")


@checks("RESULT-035")
def test_has_a_reply_queue_of_its_own(harness):
    namespace = harness.namespace("rpc")
    producers = [harness.producer(namespace=namespace) for _ in range(2)]
    first, second = (producer.send().properties["reply_to"] for producer in producers)
    assert first != second, "another reply queue for each of two producers"
