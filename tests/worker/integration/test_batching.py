"""A worker that takes quick tasks many at a time is as fair and as safe as one that does not."""

import itertools
import re
from collections import Counter

import pytest

from celery_wire.brokers.rabbitmq.subscription import MOST_CONSUMERS
from celery_wire.errors import (
    ConfigurationError,
    EncodeError,
    SendRefused,
    TimeLimitExceeded,
)
from celery_wire.protocol.routing import Queue
from tests.support.consumer import BlockingConsumer
from tests.support.waiting import TIMEOUT, wait_until

TASKS = """
    import os, signal

    @app.task(name="tick")
    def tick(number):
        journal.record("ticks", number=number)

    @app.task(name="crash")
    def crash():
        journal.record("crashes")
        os.kill(os.getpid(), signal.SIGKILL)
"""


def send_ticks(app, numbers, **options):
    return app.tasks["tick"].delay_many([(number,) for number in numbers], **options)


def ticks(journal):
    return [run["number"] for run in journal.runs("ticks")]


def took_a_batch(worker, processes):
    """Whether it ever had more tasks than the default four for each process."""
    steps = re.findall(r"Task tick\S+ (received|succeeded|revoked)", worker.log)
    return max(itertools.accumulate(1 if s == "received" else -1 for s in steps)) > 8 * processes


def waiting(app):
    return app.broker.admin.counts("celery").ready


def test_a_long_task_holds_up_no_neighbour_nor_its_result_or_ack(
    broker_url, redis_url, project, journal
):
    app = project.app(broker_url, redis_url, TASKS)
    results = send_ticks(app, range(500))
    app.send_task("hold", ["long"])
    results += send_ticks(app, range(500, 700))
    worker = project.worker(app, "-c", "2")
    journal.wait_for("long")
    ids = [result.id for result in results]
    wait_until(lambda: all(each.ready for each in app.backend.read_many(ids)))
    assert took_a_batch(worker, 2)
    assert sorted(ticks(journal)) == list(range(700))

    # Each answer takes a turn of the worker's loop, in which acknowledgements go out.
    for _ in range(3):
        assert app.control.ping(timeout=TIMEOUT, limit=1)
    worker.kill()
    if broker_url.startswith("redis"):
        assert app.broker._server.client.hlen("unacked") == 1
    else:
        assert wait_until(lambda: waiting(app)) == 1


@pytest.mark.parametrize(
    ("server", "kind"),
    [("redis_url", "classic"), ("amqp_url", "classic"), ("amqp_url", "quorum")],
    ids=["redis", "rabbitmq", "quorum"],
)
def test_slow_tasks_after_a_burst_go_to_a_free_worker(server, kind, request):
    url, project = request.getfixturevalue(server), request.getfixturevalue("project")
    journal = project.journal
    app = project.app(url, None, TASKS, task_queues=[{"name": "celery", "type": kind}])
    send_ticks(app, range(400))
    app.send_task("hold", ["stuck"])
    app.tasks["hold"].delay_many([("slow",)] * 40)
    first = project.worker(app)
    stuck = journal.wait_for("stuck")
    assert took_a_batch(first, 1)

    journal.release("slow")
    project.worker(app)
    journal.wait_for("slow", 40)
    runs = journal.runs("slow")
    assert len({run["id"] for run in runs}) == len(runs) == 40
    assert stuck["worker"] not in {run["worker"] for run in runs}
    assert journal.runs("stuck") == [stuck]


@pytest.mark.parametrize(
    ("server", "kind", "acks_late"),
    [
        ("redis_url", "classic", False),
        ("amqp_url", "classic", True),
        ("amqp_url", "classic", False),
        ("amqp_url", "quorum", True),
    ],
)
def test_a_lone_worker_keeps_the_order_of_what_it_gives_back(server, kind, acks_late, request):
    url, project = request.getfixturevalue(server), request.getfixturevalue("project")
    queues, journal = [{"name": "celery", "type": kind}], project.journal
    app = project.app(url, None, TASKS, task_queues=queues, task_acks_late=acks_late)
    send_ticks(app, range(400))
    app.send_task("hold", ["slow"])
    send_ticks(app, range(400, 800))
    worker = project.worker(app)
    journal.wait_for("slow")
    wait_until(lambda: waiting(app) > 390)
    journal.release("slow")
    journal.wait_for("ticks", 800)
    assert took_a_batch(worker, 1)
    assert ticks(journal) == list(range(800))


def test_priorities_hold(broker_url, project, journal):
    app = project.app(broker_url, None, TASKS, task_queues=[{"name": "celery", "max_priority": 9}])
    urgent, middling, idle = (0, 3, 9) if broker_url.startswith("redis") else (9, 3, 0)
    send_ticks(app, range(600, 900), priority=idle)
    send_ticks(app, range(300), priority=urgent)
    send_ticks(app, range(300, 600), priority=middling)
    worker = project.worker(app)
    journal.wait_for("ticks", 900)
    assert took_a_batch(worker, 1)
    assert ticks(journal) == list(range(900))


def test_each_runs_once_through_revokes_crashes_time_limits_and_a_shutdown(
    broker_url, redis_url, project, journal
):
    # With one attempt, a neighbour that was charged with a crash would be quarantined.
    app = project.app(broker_url, redis_url, TASKS, task_max_attempts=1)
    results, overdue = [], []
    for start in range(0, 1500, 500):
        results += send_ticks(app, range(start, start + 250))
        app.send_task("crash")
        results += send_ticks(app, range(start + 250, start + 500))
        overdue.append(app.send_task("hold", ["overdue"], time_limit=0.005))
    results += send_ticks(app, range(1500, 1600))
    app.send_task("hold", ["gate"])
    app.send_task("hold", ["gate"])
    results += send_ticks(app, range(1600, 3000))
    first = project.worker(app, "-c", "2")
    journal.wait_for("gate", 2)
    revoked = sorted(set(range(3000)) - set(ticks(journal)))[::10]
    ids = [results[number].id for number in revoked]
    assert app.control.revoke(ids, reply=True, limit=1, timeout=TIMEOUT)
    journal.release("gate")
    journal.wait_for("ticks", 1900)
    assert first.stop() == 0
    assert took_a_batch(first, 2)

    second = project.worker(app, "-c", "2")
    ids = [result.id for result in results]
    wait_until(lambda: all(each.ready for each in app.backend.read_many(ids)))
    assert second.stop() == 0
    assert sorted(ticks(journal)) == sorted(set(range(3000)) - set(revoked))
    states = Counter(each.status for each in app.backend.read_many(ids))
    assert states == {"SUCCESS": 3000 - len(revoked), "REVOKED": len(revoked)}
    assert all(isinstance(each.get(TIMEOUT, False), TimeLimitExceeded) for each in overdue)
    assert len(journal.runs("crashes")) == app.broker.admin.counts("celery").quarantined == 3


@pytest.mark.parametrize(("arguments", "policy"), [({"x-delivery-limit": 0}, 20), ({}, 1)])
def test_restoring_never_uses_up_a_delivery_limit(vhost, amqp_url, project, arguments, policy):
    vhost.set_policy(".*", {"delivery-limit": policy})
    queue = Queue("celery", type="quorum", queue_arguments=arguments)
    app = project.app(amqp_url, task_queues=[queue])
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([queue], 1)
        sent = app.send_task("echo", [1])
        for _ in range(6):
            consumer.restore(consumer.take(1))
        assert [each.message.headers["id"] for each in consumer.take(1)] == [sent.id]


def test_consumers_and_channels_do_not_pile_up(amqp_url, project):
    app = project.app(amqp_url, None, TASKS)
    send_ticks(app, range(1000))
    queues = [Queue("celery")]
    with BlockingConsumer(app) as consumer:
        consumer.subscribe(queues, 128)
        held, slow = consumer.take(128), []
        subscription, connection = consumer.consumer._subscription, consumer.consumer._connection
        for prefetch in (127, 126, 125):
            # Each change retires a channel, whose tasks end one by one but for a slow one.
            consumer.subscribe(queues, prefetch)
            slow.append(held.pop())
            for delivery in held:
                consumer.ack(delivery)
                assert subscription.consumers_on("celery") <= MOST_CONSUMERS
            held = consumer.take(prefetch - len(slow))
            assert len(held) + len(slow) == prefetch
        consumer.subscribe([], 0)
        consumer.ack(*slow, *held)
        wait_until(lambda: not connection.channels)


@pytest.mark.parametrize(
    ("calls", "options", "error"),
    [
        ([(1,), (1, 2)], {}, TypeError),
        ([(1,), 2], {}, TypeError),
        ([(1,), "a"], {}, TypeError),
        ([(1,), (object(),)], {}, EncodeError),
        ([(1,), (2,)], {"task_id": "same"}, ConfigurationError),
        ([(1,), (2,)], {"countdwon": 1}, ConfigurationError),
    ],
)
def test_one_bad_call_sends_none(redis_url, project, calls, options, error):
    app = project.app(redis_url)
    with pytest.raises(error):
        app.tasks["echo"].delay_many(calls, **options)
    assert waiting(app) == 0


def test_a_batch_may_be_empty_lazy_or_larger_than_one_write(broker_url, project):
    app = project.app(broker_url)
    assert app.tasks["echo"].delay_many([]) == []
    results = app.send_many("echo", (((), {"value": number}) for number in range(2001)))
    assert len({result.id for result in results}) == waiting(app) == 2001


def test_rabbitmq_may_refuse_part_of_a_batch(amqp_url, project):
    arguments = {"x-max-length": 5, "x-overflow": "reject-publish"}
    app = project.app(amqp_url, task_queues=[Queue("celery", queue_arguments=arguments)])
    with pytest.raises(SendRefused, match="full"):
        app.tasks["echo"].delay_many([(1,)] * 20)
    assert app.broker.purge("celery") == 5
    app.tasks["echo"].delay_many([(1,)] * 3)
    assert waiting(app) == 3


def test_a_batch_that_redis_refuses_leaves_the_connection_usable(redis_url, project):
    app = project.app(redis_url)
    app.broker._server.client.set("taken", "not a list")
    with pytest.raises(SendRefused, match="WRONGTYPE"):
        app.tasks["echo"].delay_many([(1,)] * 1500, queue="taken")
    app.tasks["echo"].delay_many([(1,)] * 3)
    assert waiting(app) == 3
