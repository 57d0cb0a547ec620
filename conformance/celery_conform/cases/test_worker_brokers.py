"""How a worker uses each broker: envelopes, claims, declarations, routing and priority."""

import json
import struct
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    PRIORITY_QUEUE,
    QUORUM_QUEUE,
    ROUTED_QUEUES,
    wrong_key_types,
)
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.redis_envelope import wrap
from celery_conform.wire.redis_keys import topic_pattern
from celery_conform.wire.redis_monitor import CommandLog


def through(task, exchange, routing_key):
    task.message.exchange, task.message.routing_key = exchange, routing_key
    return task


def plant_claim(worker, age, queue="celery"):
    """What a Celery worker would have written that many seconds ago."""
    task = worker.prepare()
    entry = json.dumps([wrap(task.message, queue), "", queue])
    worker.wire.client.hset("unacked", task.tag, entry)
    worker.wire.client.zadd("unacked_index", {task.tag: time.time() - age})
    return task


def pops_on_the_left(command):
    name, *words = (word.upper() for word in command)
    if name in (b"LMOVE", b"BLMOVE"):
        return words[2] == b"LEFT"
    return name in (b"LPOP", b"BLPOP") or (name in (b"LMPOP", b"BLMPOP") and b"LEFT" in words)


def assert_claimed(worker, task, since):
    wire = worker.wire
    entry = worker.adapter.until(lambda: wire.unacked(task.tag), "an entry in unacked")
    assert_valid("redis-unacked-entry", entry)
    assert (entry[0]["headers"]["id"], entry[1:]) == (task.id, ["", worker.queue])
    score = worker.adapter.until(lambda: wire.claimed_at(task.tag), "a score in unacked_index")
    assert since - 1 <= score <= time.time() + 1


def assert_binds(worker, exchange, binding):
    """A worker can run a task from one queue before it has bound the others."""
    worker.adapter.until(
        lambda: binding in worker.wire.bindings(exchange),
        f"the binding {binding} in {worker.wire.prefix}_kombu.binding.{exchange}",
    )


@checks("AMQP-009")
def test_declares_the_default_topology(harness):
    worker = harness.worker(declared=False)
    through(worker.prepare(), "celery", "celery").send().runs()


@checks("AMQP-008")
def test_agrees_with_a_peer_on_the_default_topology(worker):
    worker.send().runs()  # The queue was there before the worker, and the exchange comes after.
    worker.wire.declare_exchange("celery", "direct")


@checks("AMQP-010")
def test_reads_every_field_type(worker):
    death = {"count": 2**40, "time": datetime.now(UTC), "routing-keys": ["celery"]}
    task = worker.prepare(retries=0, flag=True, ratio=0.5, deaths=[death], text="é")
    del task.message.headers["retries"], task.message.headers["group_index"]
    task.message.raw_headers = {
        "retries": b"b\x00",
        "group_index": b"s" + struct.pack(">h", 300),
        "single": b"f" + struct.pack(">f", 0.5),
    }
    task.send().runs()


@checks("REDIS-008")
def test_takes_the_oldest_first(worker):
    # Each task keeps its slot until all older ones have run, so a wrong order cannot go on.
    tasks = [worker.prepare(HOLD) for _ in range(8)]
    entries = [json.dumps(wrap(task.message, worker.queue)) for task in tasks]
    with closing(CommandLog(worker.wire.client)) as log:
        worker.wire.client.lpush(worker.queue, *entries)
        for task in tasks:
            worker.adapter.until(partial(len, task.calls), "the oldest task to run next")
            task.runs().answer(returns(None))
        # A library with no limit on concurrency starts all at once, and they report in any order.
        commands = log.commands(worker.queue)
    assert not list(filter(pops_on_the_left, commands)), "no pop from the left of the queue's list"


@checks("REDIS-009")
def test_reads_a_plain_text_body(worker):
    task = worker.prepare(args=["text"])
    envelope = wrap(task.message, worker.queue) | {"body": task.message.body.decode()}
    del envelope["properties"]["body_encoding"]
    worker.wire.push(worker.queue, json.dumps(envelope).encode())
    assert task.runs().report["args"] == ["text"]


@checks("REDIS-010")
def test_runs_a_restored_envelope_with_unknown_keys(worker):
    task = worker.prepare(redelivered=True)
    info = {"exchange": "", "routing_key": worker.queue, "redelivered": True, "priority": 0}
    task.message.properties.update(origin="gen1@host", delivery_info=info)
    task.send().runs()


@checks("REDIS-023")
def test_runs_an_envelope_with_null_properties(worker):
    task = worker.prepare()
    task.message.properties.update(correlation_id=None, reply_to=None, priority=None)
    envelope = wrap(task.message, worker.queue) | {"content-encoding": None}
    worker.wire.push(worker.queue, json.dumps(envelope).encode())
    task.runs()


@checks("REDIS-011")
def test_keeps_the_types_of_keys(worker):
    worker.send(HOLD).runs()
    worker.send()
    worker.wait_briefly()
    assert wrong_key_types(worker.wire.key_types()) == {}


@checks("REDIS-014")
def test_records_what_it_has_taken_and_not_started(worker):
    worker.send(HOLD).runs()
    since, task = time.time(), worker.send()
    worker.wait_briefly()
    if not worker.wire.waiting(worker.queue):
        assert_claimed(worker, task, since)


def has_a_score_if_claimed(wire, task):
    return wire.unacked(task.tag) is None or wire.claimed_at(task.tag) is not None


@checks("REDIS-030")
def test_writes_only_claims_that_a_peer_can_use(worker):
    since, running = time.time(), worker.send(HOLD)
    running.runs()
    prefetched = worker.send()
    worker.wait_briefly()
    # Neither task has to have a claim, and an early acknowledgement can come between the two reads.
    for task in (running, prefetched):
        worker.adapter.until(
            partial(has_a_score_if_claimed, worker.wire, task), "a score for each entry in unacked"
        )
        if (entry := worker.wire.unacked(task.tag)) is not None:
            assert_valid("redis-unacked-entry", entry)
            assert entry[0]["headers"]["id"] == task.id, "the claim to hold the task's envelope"
        if (score := worker.wire.claimed_at(task.tag)) is not None:
            assert score >= since - 1, (
                f"a score no earlier than the Unix time {since:.0f}, but the claim has {score:.0f}"
            )


@checks("REDIS-016")
def test_removes_a_settled_claim_from_both_keys(worker):
    task = worker.send()
    task.runs()
    worker.adapter.until(
        lambda: worker.wire.unacked(task.tag) is None and worker.wire.claimed_at(task.tag) is None,
        "the claim to leave unacked and unacked_index",
    )


@checks("ROUTE-006")
def test_leaves_other_queues_alone(worker):
    worker.wire.declare("not-mine")
    worker.prepare().send("not-mine").never_runs()
    assert worker.wire.waiting("not-mine") == 1


@checks("ROUTE-006")
def test_leaves_the_default_queue_alone(harness):
    worker = harness.worker(queue="not-the-default")
    worker.wire.declare("celery")
    worker.prepare().send("celery").never_runs()
    assert worker.wire.waiting("celery") == 1


@checks("ROUTE-011")
@variants("priority", {str(number): number for number in (0, 3, 6, 9)})
def test_reads_every_priority_list(worker, priority):
    task = worker.prepare()
    task.message.properties["priority"] = priority
    task.send().runs()


@checks("REDIS-015")
def test_keeps_the_claim_of_a_running_task(harness):
    worker = harness.worker(acks_late=True)
    since, task = time.time(), worker.send(HOLD)
    task.runs()
    worker.wait_briefly()
    assert_claimed(worker, task, since)


@checks("REDIS-015")
def test_names_its_queue_in_the_claim(harness):
    worker = harness.worker(acks_late=True, queue="not-the-default")
    since, task = time.time(), worker.send(HOLD)
    task.runs()
    assert_claimed(worker, task, since)


@checks("REDIS-017")
def test_restores_an_old_claim_when_it_starts(harness):
    worker = harness.worker(acks_late=True)
    worker.kill()
    task = plant_claim(worker, age=2 * 3600)
    worker.start_again()
    task.runs()


@checks("REDIS-018")
def test_leaves_a_young_claim_alone(harness):
    worker = harness.worker(namespace=harness.namespace())
    worker.kill()
    task, old = plant_claim(worker, age=1800), plant_claim(worker, age=2 * 3600)
    worker.start_again()
    # The old claim's return shows that the worker has checked the claims. It is not required to.
    with suppress(AssertionError):
        old.runs()
    worker.catch_up()
    worker.wait_briefly()
    task.never_runs()
    assert worker.wire.unacked(task.tag)
    assert worker.wire.claimed_at(task.tag)


@checks("REDIS-020")
def test_prefixes_every_key(harness):
    worker = harness.worker(key_prefix="app1")
    worker.send(HOLD).runs()
    worker.send()
    worker.wait_briefly()
    assert [key for key in worker.wire.key_types() if not key.startswith("app1")] == []


@checks("AMQP-013")
def test_runs_tasks_from_a_quorum_queue(harness):
    harness.worker(queues=QUORUM_QUEUE).send().runs()


@checks("ROUTE-005")
def test_consumes_every_queue_that_it_is_given(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    for queue in ("reports", "stocks", "celery"):
        worker.consumes(queue)
        worker.prepare().send(queue).runs()


def assert_not_held_up(worker, queue, busy):
    """The suite sends to the busy queue before it lets each task end, so that is never empty."""
    call, backlog, others = worker.send(HOLD).runs(), [], []
    for _ in range(20):
        backlog.append(worker.prepare(HOLD).send(busy))
        others.append(worker.prepare().send(queue))
    for turn in range(200):
        if all(task.calls for task in others):
            break
        backlog.append(worker.prepare(HOLD).send(busy))
        call.answer(returns(None))
        call = backlog[turn].runs()
    assert all(task.calls for task in others), f"a backlog in {busy!r} not to hold up {queue!r}"
    worker.release_all()
    for task in backlog:
        task.runs()


@checks("ROUTE-014")
def test_takes_turns_between_its_queues(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    worker.consumes("reports")
    assert_not_held_up(worker, "reports", busy="celery")
    assert_not_held_up(worker, "celery", busy="reports")


@checks("ROUTE-007", only="rabbitmq")
def test_binds_its_queues(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    worker.consumes("reports")
    worker.consumes("stocks")
    through(worker.prepare(), "office", "report").send().runs()
    through(worker.prepare(), "market", "stock.acme.eu").send().runs()


@checks("ROUTE-007", only="redis")
def test_writes_its_bindings(harness):
    worker = harness.worker(queues=ROUTED_QUEUES)
    assert_binds(worker, "office", ["report", "", "reports"])
    assert_binds(worker, "market", ["stock.*.eu", topic_pattern("stock.*.eu"), "stocks"])


@checks("ROUTE-013")
def test_agrees_with_a_peer_on_a_priority_queue(harness):
    harness.worker(queues=PRIORITY_QUEUE).send().runs()


@checks("ROUTE-012")
def test_starts_the_more_urgent_first(harness):
    worker = harness.worker(queues=PRIORITY_QUEUE)
    worker.kill()
    tasks = {priority: worker.prepare(returns(None)) for priority in (3, 9, 0, 6)}
    for priority, task in tasks.items():
        task.message.properties["priority"] = priority
        task.send()
    worker.start_again()
    order = sorted(tasks, key=lambda priority: tasks[priority].runs().at)
    assert order == ([0, 3, 6, 9] if harness.broker == "redis" else [9, 6, 3, 0])
