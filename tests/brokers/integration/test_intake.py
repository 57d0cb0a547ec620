"""What a worker takes from a broker: fairly, within a budget in bytes, and at no cost when idle."""

import signal
import time
from collections import Counter

import pika
import psutil
import pytest
import redis

from celery_conform import servers
from tests.support.commands import listed
from tests.support.project import OURS
from tests.support.redis_monitor import Monitor
from tests.support.waiting import TIMEOUT, wait_until

MIB = 2**20
SOURCE = """
import os, signal, sys
from celery_wire.brokers.redis import consumer
from celery_wire.worker.io import prefetching

if "worker" in sys.argv:
    prefetching.BYTE_BUDGET = 8 * 2**20
    # So that a test cannot pass by this poll alone.
    consumer._SAFETY_POLL_INTERVAL = 3600
    consumer._TAKEOVER_DELAY = 0

@app.task(name="note", bind=True)
def note(self, label, padding=""):
    journal.record("notes", label=label, id=self.request.id)

@app.task(name="total")
def total(numbers):
    return sum(numbers)

@app.task(name="kill_worker")
def kill_worker():
    journal.record("kill_worker")
    os.kill(os.getppid(), signal.SIGKILL)
    os._exit(1)
"""


@pytest.fixture
def own_redis():
    """For tests that watch, empty or configure a whole server."""
    with servers.start("redis", "local") as server, redis.from_url(server.url) as client:
        server.client = client
        yield server


def send_notes(app, label, count, padding="", **options):
    return app.send_many("note", [([label, padding], {})] * count, **options)


def noted(journal, fact):
    return [run[fact] for run in journal.runs("notes")]


def queues(count):
    return "-Q", ",".join(f"q{number}" for number in range(count))


@pytest.mark.parametrize("options", [(), ("--prefetch-multiplier", "1")], ids=["default", "one"])
def test_two_busy_queues_among_ten_share_a_worker_evenly(options, broker_url, project, journal):
    app = project.app(broker_url, None, SOURCE)
    # By default, one queue can be ahead by a few prefetches of 256 at any moment.
    count = 1500 if options else 5000
    for queue in ("q0", "q1"):
        send_notes(app, queue, count, queue=queue)
    project.worker(app, *queues(10), *options)
    journal.wait_for("notes", count)
    shares = Counter(noted(journal, "label")[:count])
    assert min(shares["q0"], shares["q1"]) >= 0.4 * count, shares


def test_priorities_hold_across_queues_on_redis(redis_url, project, journal):
    app = project.app(redis_url, None, SOURCE)
    for priority, queue in ((9, "q0"), (6, "q7"), (3, "q0"), (0, "q9"), (0, "q3")):
        send_notes(app, priority, 40, queue=queue, priority=priority)
    project.worker(app, *queues(10))
    journal.wait_for("notes", 200)
    assert noted(journal, "label") == sorted(noted(journal, "label"))


def test_large_messages_after_tiny_ones_stay_within_the_byte_budget(broker_url, project, journal):
    """The tiny ones raise the prefetch to more than all the large ones."""
    app = project.app(broker_url, None, SOURCE)
    app.send_task("hold", ["first"])
    results = send_notes(app, "tiny", 500)
    app.send_task("hold", ["second"])
    for _ in range(100):
        results += send_notes(app, "large", 1, "x" * MIB)
    worker = project.worker(app)
    journal.wait_for("first")
    main = psutil.Process(worker.pid)
    sizes = [main.memory_info().rss]

    def measure_until(condition):
        wait_until(lambda: sizes.append(main.memory_info().rss) or condition())

    journal.release("first")
    held_at = journal.wait_for("second")["time"]
    measure_until(lambda: time.time() > held_at + 1)
    journal.release("second")
    measure_until(lambda: len(journal.runs("notes")) >= len(results))
    assert worker.stop() == 0
    assert sorted(noted(journal, "id")) == sorted(result.id for result in results)
    # A message is in memory as it came and decoded, and freed memory is not returned at once.
    assert max(sizes) - sizes[0] < 48 * MIB


def test_a_dead_workers_large_claims_are_read_a_few_at_a_time(own_redis, project, journal):
    app, client = project.app(own_redis.url, None, SOURCE), own_redis.client
    results = send_notes(app, "large", 12, "x" * 300_000)
    for tag in range(len(results)):
        client.hset("unacked", tag, b'[%b,"","celery"]' % client.rpop("celery"))
        client.sadd("celery-wire.claims.dead", tag)
    client.zadd("celery-wire.leases", {"dead": 1})
    project.worker(app)
    journal.wait_for("notes", len(results))
    assert sorted(noted(journal, "id")) == sorted(result.id for result in results)
    assert client.info("commandstats")["cmdstat_hmget"]["calls"] == len(results) / 2


def test_no_script_moves_more_than_a_mebibyte_and_one_message(own_redis, project, journal):
    app = project.app(own_redis.url, own_redis.url, SOURCE)
    value, options = "x" * 200_000, ("--prefetch-multiplier", "64")
    client, parked = own_redis.client, "celery-wire.parked.celery"
    with Monitor(own_redis) as monitor:
        app.send_task("hold", ["held"])
        results = app.send_many("echo", [([value], {})] * 15)
        worker = project.worker(app, *options)
        app.send_many("echo", [([value], {})] * 15, countdown=3600)
        wait_until(lambda: client.zcard(parked) == 15)
        worker.signal_group(signal.SIGTERM)
        wait_until(lambda: client.llen("celery") >= 15)
        journal.release("held")
        worker.wait()
        # As if they were due. The next worker moves them to the queue, and then parks them again.
        client.zadd(parked, dict.fromkeys(client.zrange(parked, 0, -1), 1))
        project.worker(app, *options)
        wait_until(lambda: all(client.exists(f"celery-task-meta-{r.id}") for r in results))
        wait_until(lambda: client.zcount(parked, time.time(), "+inf") == 15)
    # Each kind of script, by a command that only it calls and the one that writes its messages.
    for kind, (typical, write) in {
        "claim": ("RPOP", "HSETNX"),
        "restore": ("HEXISTS", "RPUSH"),
        "park": ("SREM", "HSET"),
        "promote": ("ZRANGEBYSCORE", "RPUSH"),
        "store": ("PUBLISH", "SET"),
    }.items():
        moved = [
            sum(call.size for call in script.calls if call.name == write)
            for script in monitor.commands
            if any(call.name == typical for call in script.calls)
        ]
        assert sum(moved) > 2 * MIB, kind
        assert max(moved) < MIB + 1.5 * len(value), kind


def test_idling_costs_the_same_with_500_queues_as_with_one(own_redis, project):
    app = project.app(own_redis.url, own_redis.url)
    costs = []
    for count in (1, 500):
        worker = project.worker(app, *queues(count))
        assert app.send_task("echo", [1], queue=f"q{count - 1}").get(timeout=TIMEOUT) == 1
        wait_until(lambda: not own_redis.client.exists("unacked"))
        with Monitor(own_redis) as monitor:
            # The worker's own renewals are the clock.
            wait_until(lambda m=monitor: sum(bool(each.calls) for each in m.commands) >= 5)
        costs.append(sum(1 + len(command.calls) for command in monitor.commands))
        assert worker.stop() == 0
    assert costs[1] <= 1.5 * costs[0], costs


@pytest.mark.parametrize("may_track", [True, False], ids=["tracking", "without-CLIENT"])
def test_an_idle_worker_wakes_for_any_queue(may_track, own_redis, project, journal):
    client = own_redis.client
    if not may_track:
        client.execute_command("ACL", "SETUSER", "default", "-client")
    app = project.app(own_redis.url, own_redis.url, SOURCE)
    worker = project.worker(app, *queues(500))
    for upset in (client.ping, client.script_flush, client.flushall):
        upset()
        for queue, priority in (("q499", 0), ("q250", 9), ("q499", 0)):
            result = app.send_task("echo", [queue], queue=queue, priority=priority)
            assert result.get(timeout=TIMEOUT) == queue
    assert worker.log.count("an idle worker polls") == (not may_track)


@pytest.mark.parametrize("has_parked", [False, True], ids=["first", "before-its-own"])
def test_an_idle_worker_wakes_for_what_a_stopped_worker_parked(
    has_parked, redis_url, project, journal
):
    app = project.app(redis_url, None, SOURCE)
    with redis.from_url(redis_url) as client:
        project.worker(app, "--prefetch-multiplier", "1")
        if has_parked:
            app.send_task("echo", [1], countdown=3600)
            wait_until(lambda: client.zcard("celery-wire.parked.celery"))
        app.send_task("hold", ["held"])
        pid = journal.wait_for("held")["pid"]
        other = project.worker(app)
        app.send_task("record", ["parked"], countdown=2)
        wait_until(lambda: client.zcard("celery-wire.parked.celery") == 1 + has_parked)
    other.kill()
    journal.release("held")
    assert journal.wait_for("parked")["pid"] == pid


def test_a_redelivered_backlog_needs_no_queues_and_still_counts_attempts(
    vhost, amqp_url, redis_url, project, journal
):
    app = project.app(amqp_url, redis_url, SOURCE)
    results = send_notes(app, "before", 300)
    killer = app.send_task("kill_worker")
    results += send_notes(app, "after", 300)
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        channel = connection.channel()
        for _ in range(len(results) + 1):
            assert channel.basic_get("celery")[0]
    for _ in range(4):
        worker = project.start(OURS, "-A", app.main, "worker", "-c", "2")
        wait_until(lambda w=worker: not w.running or killer.ready())
        assert len(vhost.names("queues")) < 12
        if worker.running:
            break
    assert worker.running
    for result in results:
        wait_until(result.ready)
    assert {result.state for result in results} == {"SUCCESS"}
    assert type(killer.result).__name__ == "WorkerLostError"
    assert len(journal.runs("kill_worker")) == 3
    assert [entry["task_id"] for entry in wait_until(lambda: listed(amqp_url))] == [killer.id]


@pytest.mark.parametrize("acks_late", [True, False])
def test_workflows_go_on_in_a_full_redis(acks_late, own_redis, project, journal):
    source = (
        SOURCE
        + """
def send_workflows():
    echo, total = app.tasks["echo"], app.tasks["total"]
    return [
        (echo.s(1) | echo.s() | echo.s()).delay(),
        chord([echo.s(1), echo.s(2)], total.s()).delay(),
        (echo.s(2) | group(echo.s(), echo.s()) | total.s()).delay(),
    ]
app.send_workflows = send_workflows
"""
    )
    app = project.app(own_redis.url, own_redis.url, source, task_acks_late=acks_late)
    project.worker(app)
    app.send_task("hold", ["held"])
    journal.wait_for("held")
    results = app.send_workflows()
    own_redis.client.config_set("maxmemory", 1)
    with pytest.raises(redis.OutOfMemoryError):
        own_redis.client.set("key", "value")
    journal.release("held")
    wait_until(lambda: all(result.ready() for result in results))
    assert [result.result for result in results] == [1, 3, 4]
