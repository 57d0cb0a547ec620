"""The safety profile: a broker or a result store that is down or silent, or refuses a send."""

import signal
import time

from celery_conform.cases import checks
from celery_conform.drivers.base import BOTH_KINDS
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.workflows import Flow
from celery_conform.wire.messages import from_now

SILENCE_SECONDS = 2
# Longer than a few quick retries last.
OUTAGE_SECONDS = 2


def is_within_celerys_reach(harness, wire, queue, task, eta):
    if wire.waiting(queue):
        return True
    if harness.broker == "rabbitmq":
        return False
    tags = wire.client.zrangebyscore("unacked_index", 0, eta.timestamp() + 1)
    claims = [wire.unacked(tag.decode()) for tag in tags]
    return any(claim[0]["headers"]["id"] == task.id and claim[2] == queue for claim in claims)


@checks("SAFE-014", "SAFE-015", "SAFE-023", needs=["eta"])
def test_comes_through_a_restart_of_the_broker(harness):
    server = harness.server_to_disturb()
    namespaces = [harness.namespace(server=server) for _ in range(2)]
    staying, leaving = (harness.worker(namespace=namespace) for namespace in namespaces)
    eta = from_now(2)
    task = leaving.send(eta=eta.isoformat())
    leaving.catch_up()
    leaving.adapter.signal(signal.SIGTERM)
    leaving.exits()
    server.restart()
    staying.wire, leaving.wire = map(harness.second_wire, namespaces)
    staying.catch_up()
    leaving.adapter.until(
        lambda: task.calls or is_within_celerys_reach(harness, leaving.wire, "celery", task, eta),
        "the waiting task to be where Celery would find it",
        outlives_adapter=True,
    )
    leaving.start_again()
    assert task.runs().at >= eta


@checks("SAFE-023", needs=["results"])
def test_resumes_after_its_connections_are_cut(harness):
    namespace = harness.namespace("any")
    network = harness.proxy(namespace, "broker_url")
    worker = harness.worker(namespace=namespace)
    task = worker.send(HOLD, returns(None))
    call = task.runs()
    worker.wait_briefly()
    network.refuse()
    worker.wait_briefly()
    network.restore()
    call.answer(returns(None))
    assert task.result()["status"] == "SUCCESS"
    worker.catch_up()


@checks("SAFE-031", needs=["results", "callbacks"])
def test_fails_no_running_task_when_its_connections_are_cut(harness):
    namespace = harness.namespace("any")
    network = harness.proxy(namespace, "broker_url")
    flow = Flow(harness.worker(namespace=namespace, tasks=BOTH_KINDS, concurrency=2))
    task = flow.send(HOLD, callbacks=[flow.signature()], errbacks=[flow.signature()])
    call = task.runs()
    flow.worker.wait_briefly()
    network.cut()
    flow.worker.catch_up()
    flow.worker.wait_briefly()
    assert flow.worker.record(task.id) is None
    call.answer(returns("ended"))
    assert task.result()["result"] == "ended"
    assert flow.next().arguments[0] == ["ended"]
    assert len(task.calls) == 1


@checks("SAFE-032", needs=["results", "chains"])
def test_sends_the_next_step_once_the_broker_is_back(harness):
    namespace = harness.namespace("any")
    network = harness.proxy(namespace, "broker_url")
    flow = Flow(harness.worker(namespace=namespace, tasks=BOTH_KINDS))
    # The worker then has whichever connection it sends next steps on, for the outage to break.
    flow.send(chain=[flow.signature()])
    flow.next()
    task = flow.send(HOLD, chain=[flow.signature()])
    call = task.runs()
    flow.worker.wait_briefly()
    network.refuse()
    call.answer(returns("kept"))
    time.sleep(OUTAGE_SECONDS)
    network.restore()
    assert task.result()["result"] == "kept"
    assert flow.worker.take(flow.queue).arguments[0] == ["kept"]


@checks("SAFE-024")
def test_resumes_after_its_connections_go_silent(harness):
    namespace = harness.namespace()
    network = harness.proxy(namespace, "broker_url")
    worker = harness.worker(namespace=namespace, silence_timeout=SILENCE_SECONDS)
    worker.wait_briefly()  # So that the worker is idle, and waits for no answer of its own.
    network.close_server_side()
    worker.send().runs()


@checks("SAFE-001", "SAFE-025", needs=["redis-results"])
def test_waits_for_the_result_store(harness):
    namespace = harness.namespace("redis")
    network = harness.proxy(namespace, "result_backend")
    worker = harness.worker(namespace=namespace)

    def end_during_an_outage():
        task = worker.send(HOLD, returns("kept"))
        call = task.runs()
        network.refuse()
        call.answer(returns("kept"))
        return task

    task = end_during_an_outage()
    worker.wait_briefly()
    if harness.broker == "redis":
        assert worker.wire.has(worker.queue, task.tag)
    else:
        worker.has_not_settled(task)
        network.restore()
        worker.start_again()
        task = end_during_an_outage()
        worker.wait_briefly()
    network.restore()
    assert task.result()["result"] == "kept"


@checks("SAFE-026")
def test_reports_a_refused_send_on_that_send(harness):
    namespace = harness.namespace()
    if harness.broker == "rabbitmq":
        harness.set_policy(namespace, {"max-length": 1, "overflow": "reject-publish"})
    producer = harness.producer(namespace=namespace)
    producer.submit("first")
    if harness.broker == "redis":
        producer.wire.client.set(producer.queue, "not a list")
    assert "error" in producer.try_to_submit("refused")
    if harness.broker == "redis":
        producer.wire.client.delete(producer.queue)
    else:
        producer.take()
    assert producer.send("innocent").arguments[0] == ["innocent"]
