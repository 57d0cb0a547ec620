"""A Redis that refuses for a while, fails over without Sentinel, or lets its user do little."""

import asyncio
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import pytest
import redis

from celery_conform.servers.base import LOOPBACK, reserved_port
from celery_wire import App
from celery_wire.brokers import open_async_broker
from celery_wire.brokers.redis import client as blocking
from celery_wire.brokers.redis import listeners
from celery_wire.errors import BrokerMisconfigured, BrokerUnavailable, ConfigurationError
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.safety.attempts import AttemptsRecord
from tests.support.clusters import SECRET, RedisNode
from tests.support.consumer import BlockingConsumer
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT, wait_until

LEASE = 3
SOURCE = f"""
import sys
from celery_wire.brokers.redis import consumer, leases

if "worker" in sys.argv:
    leases.LEASE_SECONDS = leases.GRACE_SECONDS = consumer.LEASE_SECONDS = {LEASE}
    consumer._TAKEOVER_INTERVAL = 0

@app.task(name="once", acks_late=False)
def once(token):
    journal.record(token)
    journal.hold(token)

@app.task(name="total")
def total(numbers):
    return sum(numbers)

echo, hold = app.tasks["echo"], app.tasks["hold"]
app.send_chain = lambda: (hold.s("chain") | echo.s()).delay()
app.send_chord = lambda: chord([echo.s(1), echo.s(2)], total.s()).delay()
"""
TICKS = {"tick": {"task": "record", "schedule": 0.5, "args": ["tick"]}}


@pytest.fixture
def node(stack):
    return start_node(stack)


def start_node(stack, *lines):
    common = ['save ""', f"masterauth {SECRET}", "repl-diskless-sync-delay 0"]
    node = RedisNode(stack, SECRET, [*common, *lines])
    node.url = f"redis://:{SECRET}@{LOOPBACK}:{node.port}/0"
    return node


def url_of_user(node, *rules):
    node.client.execute_command("ACL", "SETUSER", "app", "reset", "on", f">{SECRET}", *rules)
    return node.url.replace("//:", "//app:")


@contextmanager
def misconf(client):
    snapshot = Path(client.config_get("dir")["dir"]) / "dump.rdb"
    snapshot.mkdir()
    client.config_set("save", "3600 1")
    client.bgsave()
    wait_until(lambda: client.info("persistence")["rdb_last_bgsave_status"] == "err")
    yield
    snapshot.rmdir()
    client.save()


@contextmanager
def noreplicas(client):
    client.config_set("min-replicas-to-write", 1)
    yield
    client.config_set("min-replicas-to-write", 0)


@contextmanager
def busy(client):
    def run_for_ever():
        with suppress(redis.ResponseError):
            client.eval("while true do end", 0)

    def is_busy():
        with suppress(redis.ResponseError):
            return not client.ping()
        return True

    client.config_set("lua-time-limit", 50)
    script = Thread(target=run_for_ever)
    script.start()
    wait_until(is_busy)
    yield
    client.script_kill()
    script.join()


@pytest.mark.parametrize("fault", [misconf, noreplicas, busy])
def test_a_passing_error_that_outlasts_the_leases_costs_nothing(fault, node, project, journal):
    app = project.app(node.url, node.url, SOURCE, worker_prefetch_multiplier=4)
    workers = [project.worker(app, "-c", "2")]
    results = [app.send_task("once", ["running"]), app.send_chain()]
    journal.wait_for("running"), journal.wait_for("chain")
    results += [app.send_task("once", ["prefetched"]), app.send_task("record", ["plain"])]
    wait_until(lambda: node.client.hlen("unacked") == 4)
    workers.append(project.worker(app, "-Q", "other"))
    pushes = node.client.info("commandstats").get("cmdstat_rpush")

    with fault(node.client):
        with pytest.raises(BrokerUnavailable, match=fault.__name__.upper()):
            app.send_task("echo", [1])
        journal.release("chain")
        time.sleep(LEASE + 1.5)
    journal.release("running"), journal.release("prefetched")

    assert [each.get(timeout=TIMEOUT) for each in results] == [None, "chain", None, "plain"]
    for token in ("running", "chain", "prefetched", "plain"):
        assert len(journal.runs(token)) == 1
    assert node.client.info("commandstats").get("cmdstat_rpush") == pushes, "a task was restored"
    assert all(fault.__name__.upper() in worker.log for worker in workers)


def test_a_peer_gets_time_to_renew_its_lease_after_a_passing_error(node, project, monkeypatch):
    module, leases = "celery_wire.brokers.redis.consumer", "celery-wire.leases"
    for name, value in {"LEASE_SECONDS": 1, "_TAKEOVER_DELAY": 0, "_TAKEOVER_INTERVAL": 0}.items():
        monkeypatch.setattr(f"{module}.{name}", value)

    def wait_for_renewal():
        before = node.client.zrange(leases, -1, -1, withscores=True)
        wait_until(lambda: node.client.zrange(leases, -1, -1, withscores=True) != before)

    with BlockingConsumer(project.app(node.url)):
        wait_for_renewal()
        monkeypatch.setattr(f"{module}._TAKEOVER_DELAY", 3600)
        both = node.client.pipeline().zadd(leases, {"peer": 1})
        both.config_set("min-replicas-to-write", 1).execute()
        wait_until(lambda: refusals(node) >= 4)
        node.client.config_set("min-replicas-to-write", 0)
        wait_for_renewal(), wait_for_renewal()
        assert node.client.zscore(leases, "peer") == 1


def refusals(node):
    # Older versions of redis-py leave it as the text "count=N".
    counted = node.client.info("errorstats").get("errorstat_NOREPLICAS", {"count": 0})
    return int(counted.removeprefix("count=")) if isinstance(counted, str) else counted["count"]


def test_everyone_follows_a_failover_without_sentinel(
    stack, node, proxy_to, project, journal, monkeypatch
):
    monkeypatch.setattr(blocking, "_ROLE_INTERVAL", 0.2)
    monkeypatch.setattr(listeners, "_PING_INTERVAL", 0.2)
    new = start_node(stack, f"replicaof {LOOPBACK} {node.port}")
    address = proxy_to(node.url)
    app, waiter, controller = (
        project.app(address.url, address.url, beat_schedule=TICKS) for _ in range(3)
    )
    project.worker(app)
    project.start(OURS, "-A", app.main, "beat")
    receiver = stack.enter_context(controller.events.Receiver())
    assert waiter.AsyncResult(app.send_task("echo", [1]).id).get(timeout=TIMEOUT) == 1
    assert controller.control.ping(timeout=TIMEOUT, limit=1)
    journal.wait_for("tick")
    wait_until(lambda: new.client.exists("celery-wire.leases"))

    # Open connections stay with the old primary, which follows nobody, and so has nothing new.
    new.client.replicaof("NO", "ONE")
    address.redirect(new.url)
    node.client.replicaof(LOOPBACK, stack.enter_context(reserved_port()))
    failed_over_at = time.time()

    assert waiter.AsyncResult(app.send_task("echo", [2]).id).get(timeout=TIMEOUT) == 2
    wait_until(lambda: controller.control.ping(timeout=1, limit=1))
    journal.wait_for("tick", len(journal.runs("tick")) + 2)
    assert any(event["timestamp"] > failed_over_at + 1 for event in receiver.events(TIMEOUT))


def test_a_user_without_dangerous_or_administrative_commands(node, project, journal):
    denied = "-@dangerous", "-@admin", "-script", "-client", "-config", "-hello"
    keys = "~celery*", "~_kombu*", "~unacked*", "~*.pidbox"
    url = url_of_user(node, *keys, "&*", "+@all", *denied)
    app = project.app(url, url, SOURCE, beat_schedule=TICKS)
    worker = project.worker(app, "-B")
    journal.release("once")
    assert app.send_task("once", ["once"]).get(timeout=TIMEOUT) is None
    node.client.script_flush()
    assert app.send_task("echo", [1], countdown=0.2).get(timeout=TIMEOUT) == 1
    assert app.send_chord().get(timeout=TIMEOUT) == 3
    app.send_task("unknown").get(timeout=TIMEOUT, propagate=False)
    journal.wait_for("tick")
    app.control.revoke("any")
    assert app.control.ping(timeout=TIMEOUT, limit=1)
    assert project.run(OURS, "-A", app.main, "quarantine", "replay", "--all")[0] == 0
    app.send_task("echo", [1], queue="celery-unread")
    assert app.broker.admin.unpark("celery-unread") == 0
    assert app.broker.purge("celery-unread") == 1
    assert worker.stop() == 0
    assert "Trying again" not in worker.log


def test_without_tracking_an_idle_worker_does_not_depend_on_its_poll(node, project, monkeypatch):
    monkeypatch.setattr("celery_wire.brokers.redis.consumer._UPKEEP_INTERVAL", 3600)
    app = project.app(url_of_user(node, "~*", "&*", "+@all", "-client"))
    with BlockingConsumer(app) as consumer:
        consumer.subscribe([Queue("celery")], 10)
        for _ in range(2):
            wait_until(lambda: node.client.info("clients")["blocked_clients"])
            sent = [each.id for each in app.tasks["echo"].delay_many([(1,)] * 3)]
            assert [each.message.headers["id"] for each in consumer.take(3)] == sent


def test_a_count_of_attempts_is_deleted_once_redis_takes_writes_again(node):
    async def count_and_delete():
        broker = open_async_broker(App(broker=node.url).conf)
        await broker.attempts.sync()
        broker.attempts.write(AttemptsRecord(started=["a"], ended=[]))
        await broker.attempts.sync()
        with noreplicas(node.client):
            broker.attempts.write(AttemptsRecord(started=[], ended=["a"]))
            assert await broker.attempts.read(["a"]) == [1]
        while await broker.attempts.read(["a"]) != [0]:
            await asyncio.sleep(0.02)
        await broker.close()

    asyncio.run(asyncio.wait_for(count_and_delete(), TIMEOUT))


def test_through_sentinel_a_user_needs_neither_role_nor_wait(stack, node, project):
    url_of_user(node, "~*", "&*", "+@all", "-@dangerous", "-wait")
    watch = [f"sentinel monitor main {LOOPBACK} {node.port} 1", f"sentinel auth-pass main {SECRET}"]
    sentinel = RedisNode(stack, SECRET, watch, "--sentinel")
    url = f"sentinel://app:{SECRET}@{LOOPBACK}:{sentinel.port}/0"
    url += "?master_name=main&sentinel_password="
    app = project.app(url + SECRET, url + SECRET)
    worker = project.worker(app)
    assert app.send_task("retry_once").get(timeout=TIMEOUT) == 1
    assert "Writes do not wait for a replica" in worker.log
    with pytest.raises(BrokerMisconfigured, match="AuthenticationError"):
        start_consuming(url + "wrong")


def test_a_user_with_no_channels_still_gets_tasks_run(node, project):
    url = url_of_user(node, "~*", "resetchannels", "+@all")
    app = project.app(url, url)
    worker = project.worker(app)
    assert app.send_task("echo", [1]).get(timeout=TIMEOUT) == 1
    assert "Control commands go unheard" in worker.log


def start_consuming(url):
    """What a worker does first."""

    async def start():
        broker = open_async_broker(App(broker=url).conf)
        consumer = broker.consumer("test", print)
        try:
            await consumer.connect()
            await consumer.declare([Queue("celery")])
        finally:
            await consumer.close()
            await broker.close()

    asyncio.run(start())


def test_what_is_misconfigured_is_named(stack, node):
    def refuses(url, cause):
        with pytest.raises((BrokerMisconfigured, ConfigurationError), match=cause):
            start_consuming(url)

    refuses(node.url.replace(SECRET, "wrong"), "WRONGPASS")
    refuses(node.url.replace(f":{SECRET}@", ""), "NOAUTH")
    refuses(node.url.replace("/0", "/99"), "DB index")
    refuses(url_of_user(node, "~*", "+@all", "-hsetnx"), "needs the command HSETNX")
    refuses(url_of_user(node, "~*", "+@all", "-@scripting"), "needs the command EVAL")
    refuses(url_of_user(node, "~unacked*", "+@all"), "needs the key 'celery-wire.leases'")
    refuses(url_of_user(node, "~unacked*", "~celery-wire.*", "+@all"), "needs the key 'celery'")
    refuses(start_node(stack, 'rename-command SMISMEMBER ""').url, "SMISMEMBER.*6.2 or later")
    bus = stack.enter_context(reserved_port())
    cluster = start_node(stack, "cluster-enabled yes", f"cluster-port {bus}")
    refuses(cluster.url, "Cluster is not supported")
    refuses(cluster.url.replace("/0", "/1"), "Cluster is not supported")


def test_a_wrong_password_stops_a_worker_at_once(node, project):
    app = project.app(node.url.replace(SECRET, "wrong"), broker_startup_timeout=3600)
    status, output = project.run(OURS, "-A", app.main, "worker", "-c", "1")
    assert status == 1
    assert "WRONGPASS" in output.splitlines()[-1]


@pytest.mark.parametrize(
    ("limit", "policy", "at_risk"),
    [
        ("1gb", "allkeys-lru", "whole queues of tasks"),
        ("1gb", "volatile-lru", "results"),
        ("1gb", "noeviction", None),
        ("0", "allkeys-lru", None),
    ],
)
def test_eviction_is_warned_of(limit, policy, at_risk, node, caplog):
    node.client.config_set("maxmemory", limit)
    node.client.config_set("maxmemory-policy", policy)
    start_consuming(url_of_user(node, "~*", "&*", "+@all", "-config"))
    assert caplog.text.count(f"can evict {at_risk or ''}") == bool(at_risk)


def test_a_starting_worker_warns_of_its_broker_and_its_backend(stack, project):
    evicting = "maxmemory 1gb", "maxmemory-policy allkeys-lfu"
    app = project.app(start_node(stack, *evicting).url, start_node(stack, *evicting).url)
    worker = project.start(OURS, "-A", app.main, "worker", "-c", "1")
    worker.wait_for_log("can evict whole queues of tasks")
    worker.wait_for_log("can evict results")


def test_a_queue_that_takes_nothing_back_holds_up_no_other(node, project):
    app = project.app(node.url)
    with BlockingConsumer(app) as consumer:
        for queue in ("celery", "spoiled"):
            app.send_task("echo", [1], queue=queue)
            entry = b'[%s,"","%s"]' % (node.client.rpop(queue), queue.encode())
            node.client.hset("unacked", queue, entry)
            node.client.zadd("unacked_index", {queue: 0})
        node.client.set("spoiled", "not a list")
        consumer.call(consumer.consumer.take_over)
        assert (node.client.llen("celery"), node.client.hkeys("unacked")) == (1, [b"spoiled"])
