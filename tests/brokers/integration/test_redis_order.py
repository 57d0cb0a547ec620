"""The order in which tasks come back from being parked, or from a dead worker."""

import json
import time

import pytest
import redis

from celery_wire.brokers.nonblocking import Parking
from celery_wire.protocol.headers import SEEN_HEADER
from celery_wire.protocol.routing import Queue
from tests.support.consumer import BlockingConsumer
from tests.support.waiting import wait_until

QUEUES = [Queue("celery")]


@pytest.fixture
def client(redis_url):
    with redis.from_url(redis_url) as client:
        yield client


def send(app, names, **options):
    for name in names:
        app.send_task("echo", [1], task_id=name, **options)


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def claim(consumer, count):
    """Claim this many, and then no more."""
    consumer.subscribe(QUEUES, count)
    taken = consumer.take(count)
    consumer.subscribe(QUEUES, 0)
    return taken


def ids(deliveries):
    return [each.message.headers["id"] for each in deliveries]


def park(consumer, deliveries, times):
    parkings = [Parking(*each, {SEEN_HEADER: 0}) for each in zip(deliveries, times, strict=True)]
    consumer.call(consumer.consumer.park, parkings)


def test_due_tasks_come_in_eta_order_within_their_priority(redis_url, client, project):
    app, due = project.app(redis_url), names("due", 30)
    send(app, reversed(due))
    send(app, ["due-late"], priority=9)
    with BlockingConsumer(app) as consumer:
        *held, of_low_priority = claim(consumer, 31)
        send(app, ["backlog"])
        send(app, ["backlog-late"], priority=9)
        first = time.time()
        park(consumer, [of_low_priority, *held[::-1]], [first + n / 30 for n in range(31)])
        wait_until(lambda: time.time() > first + 1)
        assert ids(claim(consumer, 33)) == [*due, "backlog", "due-late", "backlog-late"]
    assert not client.keys("celery-wire.parked.*")


def test_more_than_one_promotion_keeps_its_order_past_the_visibility_timeout(redis_url, project):
    app, due = project.app(redis_url, visibility_timeout=60), names("due", 700)
    send(app, due)
    with BlockingConsumer(app) as consumer:
        held = claim(consumer, 700)
        park(consumer, held, [time.time() - 120] * 700)
        wait_until(lambda: app.broker.admin.counts("celery").ready)
        consumer.call(consumer.consumer.take_over)
        taken = claim(consumer, 700)
    assert ids(taken) == due
    assert not any(each.redelivered for each in taken)


def test_another_worker_gets_every_due_task_while_ours_is_busy(redis_url, client, project):
    app, due = project.app(redis_url), names("due", 3)
    send(app, due)
    with BlockingConsumer(app) as consumer:
        park(consumer, claim(consumer, 3), [time.time() + n / 5 for n in range(3)])
        wait_until(lambda: client.llen("celery"))
        popped = [wait_until(lambda: client.rpop("celery")) for _ in due]
    assert [json.loads(each)["headers"]["id"] for each in popped] == due


def test_unparking_keeps_eta_order(redis_url, project):
    app, parked = project.app(redis_url), names("parked", 600)
    send(app, parked)
    with BlockingConsumer(app) as consumer:
        park(consumer, claim(consumer, 600), [time.time() + 3600 + n for n in range(600)])
        assert app.broker.admin.unpark("celery") == 600
        assert ids(claim(consumer, 600)) == parked


def test_a_dead_workers_claims_are_restored_in_their_order(redis_url, client, project):
    app, sent = project.app(redis_url), names("task", 300)
    send(app, sent)
    with BlockingConsumer(app) as dead:
        claim(dead, 300)
        scores = client.zrange("unacked_index", 0, 0, withscores=True)
        wait_until(lambda: client.zrange("unacked_index", 0, 0, withscores=True) != scores)
        (claims,) = client.keys("celery-wire.claims.*")
        client.rename(claims, "celery-wire.claims.dead")
    client.zadd("celery-wire.leases", {"dead": time.time() - 1})
    with BlockingConsumer(app) as consumer:
        consumer.call(consumer.consumer.take_over)
        assert ids(claim(consumer, 300)) == sent
