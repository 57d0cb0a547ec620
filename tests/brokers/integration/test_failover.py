"""Redis Sentinel and a RabbitMQ cluster, each losing its leading node under load."""

import asyncio
import itertools
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from celery_wire.brokers import open_async_broker
from celery_wire.errors import BackendUnavailable, BrokerUnavailable, SendRefused
from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.safety.attempts import fingerprint
from tests.support.beats import entry, last_tick, start_beat, store_last_ticks, wait_for_ticks
from tests.support.clusters import SECRET, RabbitCluster, Sentinels
from tests.support.commands import cli, listed
from tests.support.consumer import BlockingConsumer
from tests.support.waiting import TIMEOUT, wait_until

QUORUM = [{"name": "celery", "type": "quorum"}]
AT_MOST_ONCE = """
    @app.task(name="once", acks_late=False)
    def once():
        journal.record("once")
"""


@contextmanager
def steady_load(app):
    """Yields the results of the sends that have been confirmed so far."""
    confirmed, done = [], threading.Event()

    def send():
        for number in itertools.count():
            with suppress(BrokerUnavailable, SendRefused):
                confirmed.extend(app.tasks["echo"].delay_many([(number,)] * 5))
            if done.wait(0.01):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield confirmed
    finally:
        done.set()
        sender.join()


def take(consumer, queue, count):
    """Reconnects as often as it has to, as a worker does."""
    taken, is_subscribed = [], False

    def has_enough():
        nonlocal taken, is_subscribed
        with suppress(BrokerUnavailable):
            if not consumer.is_connected:
                consumer.reconnect()
                taken, is_subscribed = [], False
            if not is_subscribed:
                consumer.subscribe([queue], count)
                is_subscribed = True
        taken += consumer.take()
        return len(taken) >= count

    wait_until(has_enough)
    return taken


def lose_a_node(app, kill, project, journal):
    entries = {"often": entry(0.5), "hourly": entry(3600)}
    # On RabbitMQ this queue is lost with the node, which must not hold up the other entries.
    entries["classic"] = entry(0.5, options={"queue": "classic"})
    periodic = project.app(app.conf.broker_url, beat_schedule=entries, task_queues=QUORUM)
    store_last_ticks(periodic, hourly=(last := time.time() - 60))
    beat = start_beat(project, periodic)
    worker = project.worker(app, "-c", "2")
    wait_for_ticks(beat, "classic", 1)
    held = app.send_task("hold", ["held"])
    began = journal.wait_for("held")["time"]
    # By then it counts as a long task, which RabbitMQ's consumer holds in another way.
    wait_until(lambda: time.time() > began + 2)
    with steady_load(app) as confirmed:
        wait_until(lambda: len(confirmed) >= 200)
        eta = datetime.now(UTC) + timedelta(seconds=4)
        parked = app.send_task("record", ["parked"], eta=eta)
        worker.wait_for_log(f"{parked.id}] received")
        app.control.revoke("revoked-before")
        kill()
        before = len(confirmed)
        wait_until(lambda: len(confirmed) >= before + 200)
    journal.release("held")

    waiting = [held, parked, *confirmed]
    ids = [result.id for result in waiting]
    wait_until(lambda: {each.status for each in app.backend.read_many(ids)} == {"SUCCESS"})
    assert journal.runs("parked")[0]["time"] >= eta.timestamp()
    assert app.send_task("once").get(timeout=TIMEOUT) is None
    assert len(journal.runs("once")) == 1
    wait_for_ticks(beat, "often", 1)
    assert (beat.stop(), last_tick(periodic, "hourly")) == (0, last)

    inspect = app.control.inspect(timeout=TIMEOUT, limit=1)
    shown = [inspect.stats(), inspect.conf(), inspect.report()]
    assert all(shown)
    assert worker.stop() == 0
    assert "Trying again" in worker.log
    assert SECRET not in f"{shown} {worker.log}"

    # This worker has only the broker's record to go by, and a dead address first in its list.
    app.control.revoke("revoked-after")
    revoked = [app.send_task("echo", [1], task_id=f"revoked-{w}") for w in ("before", "after")]
    project.worker(app)
    wait_until(lambda: all(result.ready() for result in revoked))
    assert [result.state for result in revoked] == ["REVOKED"] * 2


def test_redis_loses_its_master_and_a_sentinel(stack, project, journal):
    redis = Sentinels(stack)
    wait_until(redis.can_fail_over)

    def kill():
        redis.master.process.stop(kill=True)
        redis.sentinels[0].process.stop(kill=True)

    lose_a_node(project.app(redis.url, redis.url, AT_MOST_ONCE), kill, project, journal)
    assert redis.replica.client.role()[0] == b"master"


def test_rabbitmq_loses_the_node_that_leads_every_queue(stack, redis_url, project, journal):
    cluster = RabbitCluster(stack)
    # A node that is lost just as the prefetch changes keeps some tasks until it is back.
    settings = {"task_queues": QUORUM, "worker_prefetch_multiplier": 4}
    app = project.app(cluster.url, redis_url, AT_MOST_ONCE, **settings)
    slow = Queue("slow", type="quorum")
    other = project.app(cluster.url, task_queues=[slow])
    sent = other.tasks["echo"].delay_many([(1,)] * 4, queue="slow")

    with BlockingConsumer(other) as consumer:
        # It holds two on a channel that no longer consumes, as a worker does with long tasks.
        done, *_ = take(consumer, slow, 3)
        consumer.subscribe([], 0)
        consumer.ack(done)
        consumer.call(consumer.consumer.has_peers)  # A round trip, so RabbitMQ has all that.
        assert consumer.take() == []
        lose_a_node(app, lambda: cluster.nodes[0].stop(kill=True), project, journal)
        again = {each.message.headers["id"] for each in take(consumer, slow, 3)}
    assert again == {result.id for result in sent[1:]}


def attempts_of(app, task_id):
    """None while the counts cannot be read."""

    async def read():
        broker = open_async_broker(app.conf)
        try:
            with suppress(BrokerUnavailable):
                return (await broker.attempts.read([fingerprint(("celery", task_id, 0, 0))]))[0]
        finally:
            await broker.close()

    return asyncio.run(read())


def test_rabbitmq_keeps_quarantine_and_attempts_without_their_node(
    stack, redis_url, project, caplog
):
    cluster = RabbitCluster(stack)
    queues = [*QUORUM, {"name": "later", "type": "quorum"}]
    app = project.app(cluster.url, redis_url, task_queues=queues)

    def quarantined():
        with suppress(AssertionError):  # The command fails until a new leader is elected.
            return {entry["task"]: entry["id"] for entry in listed(cluster.url)}
        return {}

    worker = project.worker(app, "-c", "1")
    for name in ("kept", "replayed", "dropped"):
        app.send_task(name)
    before = wait_until(lambda: len(found := quarantined()) == 3 and found)
    killer = app.send_task("hold", ["kill"])
    for attempt in (1, 2, 3):
        project.journal.wait_for("kill", attempt)
        # No start waits for its count, so a node could be lost before it has replicated that.
        wait_until(lambda wanted=attempt: attempts_of(app, killer.id) == wanted)
        worker.kill()
        if attempt == 3:
            cluster.nodes[0].stop(kill=True)
            wait_until(lambda: quarantined() == before and attempts_of(app, killer.id) == 3)
        worker = project.worker(app, "-c", "1")
    wait_until(killer.ready)
    assert (killer.state, len(project.journal.runs("kill"))) == ("FAILURE", 3)
    app.send_task("first of its queue", queue="later")
    cli(cluster.url, "quarantine", "replay", before["replayed"])
    cli(cluster.url, "quarantine", "drop", before["dropped"])
    assert "a node may be down" in caplog.text
    app.send_task("after the drop")
    names = {"kept", "replayed", "hold", "first of its queue", "after the drop"}
    after = wait_until(lambda: (found := quarantined()).keys() == names and found)
    assert after["kept"] == before["kept"]
    assert after["replayed"] != before["replayed"]


def test_no_write_is_confirmed_that_a_failover_would_lose(stack, project):
    redis = Sentinels(stack, down_after_ms=600_000)
    app = project.app(redis.url, redis.url, broker_timeout=2)
    app.send_task("echo", [1])

    replica = redis.replica.client.info("server")["process_id"]
    os.kill(replica, signal.SIGSTOP)
    with pytest.raises(BrokerUnavailable):
        app.send_task("echo", [2])
    with pytest.raises(BackendUnavailable):
        app.backend.store([Record("one", "SUCCESS", b"{}")])
    os.kill(replica, signal.SIGCONT)
    app.send_task("echo", [3])

    # As in a planned failover, the old master is still up, and still takes writes.
    redis.replica.client.replicaof("NO", "ONE")
    for sentinel in redis.sentinels:
        sentinel.client.sentinel_remove("main")
        sentinel.client.sentinel_monitor("main", "127.0.0.1", redis.replica.port, 2)
        sentinel.client.sentinel_set("main", "auth-pass", f"{SECRET}-data")
    wait_until(lambda: not redis.master.client.role()[2])
    with pytest.raises(BrokerUnavailable, match="another master"):
        app.send_task("echo", [4])
    app.send_task("echo", [4])

    redis.replica.client.config_set("min-replicas-to-write", 1)
    with pytest.raises(BrokerUnavailable, match="NOREPLICAS"):
        app.send_task("echo", [5])

    for sentinel in redis.sentinels:
        sentinel.process.stop(kill=True)
    with pytest.raises(BrokerUnavailable, match=r"live master \(ConnectionError\)$") as caught:
        project.app(redis.url).send_task("echo", [6])
    assert SECRET not in str(caught.value)
