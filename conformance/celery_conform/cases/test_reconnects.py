"""What a worker still does after it has lost its connections, or its consumer.

A worker can exit instead, since its service manager then starts another.
"""

import time

import pytest

from celery_conform.cases import checks
from celery_conform.cases.samples import ROUTED_QUEUES
from celery_conform.cases.test_connections import RESEND_SECONDS
from celery_conform.drivers.probe import retries, returns

SETTINGS = {
    "routing": {"queues": ROUTED_QUEUES},
    "events": {"task_events": True},
    "redis-results": {"results": "redis"},
}


@pytest.fixture
def node(harness):
    """One worker for all these cases, so it has to reconnect more than once."""
    claimed = [each for each in SETTINGS if harness.run.manifest.claims("worker", each)]
    settings = {name: value for each in claimed for name, value in SETTINGS[each].items()}
    node = harness.node(proxied=True, **settings)
    node.wait_past_startup()
    return node


def works_or_exits(node, attempt, has_worked, what):
    """Repeats the attempt, since the broker can hand one to a connection that is closed."""
    attempts, due = [], 0

    def worked_or_exited():
        nonlocal due
        if time.monotonic() > due:
            attempts.append(attempt())
            due = time.monotonic() + RESEND_SECONDS
        return node.adapter.exit_status is not None or any(map(has_worked, attempts))

    node.adapter.until(worked_or_exited, f"the worker to {what}, or to exit", outlives_adapter=True)


def resumes(node, queue):
    works_or_exits(
        node, lambda: node.prepare().send(queue), lambda task: task.calls, f"consume {queue!r}"
    )


def reconnect(harness, node):
    node.wait_briefly()
    harness.cut_connections()
    resumes(node, node.queue)


def works_across_a_reconnect(harness, node, attempt, has_worked, what):
    # The first time, the worker opens whichever connection it needs for this.
    works_or_exits(node, attempt, has_worked, what)
    reconnect(harness, node)
    works_or_exits(node, attempt, has_worked, f"{what} after it has reconnected")


@checks("LIFE-034", needs=["routing"])
def test_resumes_every_queue(harness, node):
    reconnect(harness, node)
    for queue in ROUTED_QUEUES:
        resumes(node, queue["name"])


@checks("LIFE-034", needs=["retry"])
def test_sends_retries_again(harness, node):
    def send():
        return node.send(retries(), returns(None))

    works_across_a_reconnect(harness, node, send, lambda task: task.calls[1:], "run a retry")


@checks("RESULT-040")
def test_stores_results_again(harness, node):
    def is_stored(task):
        return node.record(task.id)

    works_across_a_reconnect(harness, node, node.send, is_stored, "store a result")


@checks("CTRL-059")
def test_answers_requests_again(harness, node):
    def ping():
        return node.broadcast(node.request("ping"))

    works_across_a_reconnect(harness, node, ping, node.replies_to, "answer a ping")


@checks("EVENT-030")
def test_sends_task_events_again(harness, node):
    def events_of(task):
        return node.events.find(uuid=task.id)

    node.events.forget()
    works_across_a_reconnect(harness, node, node.send, events_of, "send a task event")


@checks("EVENT-031")
def test_sends_heartbeats_again(harness, node):
    reconnect(harness, node)
    node.events.forget()
    works_or_exits(node, lambda: "worker-heartbeat", node.events.find, "send a heartbeat")


@checks("AMQP-019")
def test_resumes_after_its_queue_is_deleted_and_declared_again(node):
    resumes(node, node.queue)
    node.wait_briefly()
    node.wire.delete(node.queue)
    node.wire.declare(node.queue)
    resumes(node, node.queue)
