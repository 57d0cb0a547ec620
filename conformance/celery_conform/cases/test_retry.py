"""The message that a worker sends when a task asks to be run again."""

import zlib
from datetime import timedelta

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import ROUTED_QUEUES, SIGNATURE, TYPED_VALUES
from celery_conform.cases.test_producer_brokers import assert_leads_to
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import HOLD, retries, returns
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import (
    ABSENT,
    EMPTY_EMBED,
    FINISHED,
    MSGPACK,
    ZLIB,
    from_now,
    new_id,
    read_time,
)

ROUNDING = timedelta(seconds=1)


def retry_of(task, countdown=0, queue="celery"):
    """Sends a task prepared with `HOLD, returns(...)`, has it retry, and catches the message."""
    worker = task.worker
    call = task.send(queue).runs()
    with worker.wire.intercept(queue) as poll:
        call.answer(retries(countdown))
        return worker.adapter.until(poll, f"the retry in the queue {queue!r}")


def prepare(worker, **options):
    return worker.prepare(HOLD, returns(None), **options)


@checks("LIFE-020")
@variants("count", {"absent": (ABSENT, 1), "0": (0, 1), "2": (2, 3)})
def test_sends_the_same_task_with_a_higher_count(worker, count):
    task = prepare(worker, args=[2, "é"], kwargs={"y": [3]}, retries=count[0])
    retry = retry_of(task)
    assert_valid("task-headers-v2", retry.headers)
    assert_valid("task-body-v2", retry.payload)
    assert [retry.headers[name] for name in ("task", "id", "retries")] == [
        PROBE_TASK,
        task.id,
        count[1],
    ], f"the retry's headers [task, id, retries] to be {[PROBE_TASK, task.id, count[1]]}"
    assert retry.arguments == task.message.arguments


@checks("LIFE-020", only="redis")
def test_gives_the_retry_a_new_delivery_tag(worker):
    task = prepare(worker)
    retry = retry_of(task)
    assert_valid("redis-envelope", retry.envelope)
    assert retry.properties["delivery_tag"] != task.tag


@checks("LIFE-020", needs=["compression"])
def test_labels_the_retry_of_a_compressed_message_truly(worker):
    task = prepare(worker, args=["é"], compression=ZLIB)
    task.message.body = zlib.compress(task.message.body)
    assert retry_of(task).arguments == task.message.arguments


@checks("LIFE-020", needs=["msgpack"])
def test_labels_the_retry_of_a_msgpack_message_truly(harness):
    task = prepare(harness.worker(accept=["json", "msgpack"]), args=["é"])
    payload, task.message.content_type = task.message.payload, MSGPACK
    task.message.encode(payload)
    assert retry_of(task).arguments == task.message.arguments


@checks("LIFE-020", needs=["protocol-1"])
def test_sends_the_retry_of_a_protocol_1_message_in_one_protocol(worker):
    task = prepare(worker, protocol=1, args=[2], retries=1)
    retry = retry_of(task)
    if "task" in retry.headers:
        assert_valid("task-body-v2", retry.payload)
        fields, args = retry.headers, retry.arguments[0]
    else:
        assert_valid("task-body-v1", retry.payload)
        fields, args = retry.payload, retry.payload["args"]
    assert (fields["id"], fields["retries"], args) == (task.id, 2, task.message.payload["args"])


@checks("LIFE-020", needs=["typed-json"])
def test_keeps_the_types_of_arguments(worker):
    task = prepare(worker, args=[TYPED_VALUES[name][1] for name in ("decimal", "uuid", "base64")])
    assert retry_of(task).arguments == task.message.arguments


@checks("LIFE-036")
def test_settles_the_message_that_it_retries(worker):
    assert_settles_a_retried_message(worker)


@checks("LIFE-036", needs=["late-ack"])
def test_settles_the_message_that_it_retries_under_late_acknowledgement(harness):
    assert_settles_a_retried_message(harness.worker(acks_late=True))


def assert_settles_a_retried_message(worker):
    task = worker.send(retries(), returns(None))
    task.runs(2)
    worker.has_settled(task)
    assert len(task.calls) == 2, "the task to run twice: once, and once as its retry"


@checks("LIFE-037")
def test_keeps_the_place_in_a_group(worker):
    group = new_id()
    headers = retry_of(prepare(worker, group=group, group_index=2)).headers
    assert (headers["group"], headers["group_index"]) == (group, 2)


@checks("FLOW-069", needs=["retry"])
def test_keeps_the_stamps(worker):
    stamps = {"tenant": "acme", "batches": ["a", "b"]}
    headers = retry_of(prepare(worker, stamped_headers=list(stamps), stamps=stamps)).headers
    assert set(headers["stamped_headers"] or ()) == set(stamps), f"the names {list(stamps)}"
    assert headers["stamps"] == stamps


@checks("LIFE-021")
def test_sets_the_eta_from_the_delay(worker):
    earliest = from_now(5) - ROUNDING
    eta = read_time(retry_of(prepare(worker), countdown=5).headers["eta"])
    assert earliest <= eta <= from_now(5) + ROUNDING


@checks("LIFE-021")
def test_replaces_the_eta_of_the_last_attempt(worker):
    earliest = from_now(5) - ROUNDING
    task = prepare(worker, eta=from_now(-60).isoformat(), retries=1)
    eta = read_time(retry_of(task, countdown=5).headers["eta"])
    assert earliest <= eta <= from_now(5) + ROUNDING, f"an ETA 5 s after the retry, not {eta}"


@checks("LIFE-023")
def test_keeps_what_the_caller_asked_for(worker):
    expires = from_now(3600).replace(microsecond=0)
    task = prepare(worker, expires=expires.isoformat(), timelimit=[600, 300])
    embed = EMPTY_EMBED | {key: [SIGNATURE] for key in ("callbacks", "errbacks", "chain")}
    task.message.encode([*task.message.arguments, embed])
    retry = retry_of(task)
    assert retry.properties["reply_to"] == task.message.properties["reply_to"]
    assert read_time(retry.headers["expires"]) == expires
    assert retry.headers["timelimit"] == [600, 300]
    assert retry.payload[2:] == [embed], f"the retry's body to end with the embed {embed}"


@checks("LIFE-024")
def test_keeps_custom_headers_root_and_priority(worker):
    root = new_id()
    task = prepare(worker, trace_id="abc", root_id=root)
    task.message.properties["priority"] = 2
    retry = retry_of(task)
    assert (retry.headers["trace_id"], retry.headers["root_id"]) == ("abc", root)
    assert retry.properties["priority"] == 2


@checks("LIFE-022")
def test_sends_the_retry_to_the_queue_that_it_came_from(harness):
    worker = harness.worker(queue="not-the-default")
    task = prepare(worker)
    assert retry_of(task, queue=worker.queue).headers["id"] == task.id


@checks("LIFE-022", only="redis")
def test_gives_the_retry_delivery_info_that_leads_to_its_queue(harness):
    worker = harness.worker(queue="not-the-default")
    worker.wire.bind(worker.queue, worker.queue, worker.queue)
    assert_leads_to(worker, retry_of(prepare(worker), queue=worker.queue), worker.queue)


@checks("LIFE-022", needs=["routing"])
def test_sends_the_retry_to_the_second_queue_that_it_came_from(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    worker.consumes("reports")
    task = prepare(worker)
    assert retry_of(task, queue="reports").headers["id"] == task.id


@checks("LIFE-022", needs=["routing"])
def test_sends_the_retry_to_the_queue_that_an_exchange_chose(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    worker.consumes("reports")
    task = prepare(worker)
    task.message.exchange, task.message.routing_key = "office", "report"
    assert retry_of(task, queue="reports").headers["id"] == task.id


@checks("LIFE-025", needs=["results"])
def test_stores_no_final_state_for_a_retried_attempt(storing_worker):
    task = storing_worker.prepare(retries(), HOLD)
    with task.watch_states() as states:
        task.send().runs(2)
        storing_worker.wait_briefly()
        final = [state for state in states() if state in FINISHED]
    assert not final, f"no final state while the retry runs, but the caller was given {final}"


@checks("RESULT-010", needs=["results"])
def test_stores_retry(storing_worker):
    assert_valid("result", storing_worker.send(retries(), HOLD).result("RETRY"))


@checks("LIFE-026", needs=["results"])
def test_stores_failure_at_the_limit(storing_worker):
    assert storing_worker.send(retries()).result()["status"] == "FAILURE"


@checks("LIFE-026")
def test_stops_at_the_limit(worker):
    task = worker.send(retries(), retries=1)
    task.runs(3)
    worker.catch_up()
    task.runs_no_more_than(3)


@checks("LIFE-026")
def test_sends_no_retry_under_a_limit_of_zero(harness):
    worker = harness.worker(tasks={PROBE_TASK: {"max_retries": 0}})
    for count in (0, 1):  # A count is past the limit if a deployment has lowered that.
        task = worker.send(retries(), returns(None), retries=count)
        task.runs()
        worker.catch_up()
        task.runs_no_more_than(1)


@checks("AMQP-016")
def test_retries_a_task_that_expires_in_decades(harness):
    worker = harness.worker(namespace=harness.namespace())
    worker.send(retries(), returns(None), expires=from_now(50 * 365 * 86400).isoformat()).runs(2)
