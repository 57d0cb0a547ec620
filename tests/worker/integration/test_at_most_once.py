"""A task without acks_late never starts twice, and is not lost either. For both kinds of app."""

import os
import signal
import time

import pytest
import redis

from tests.support.at_most_once import at_most_once_app, our_worker, quarantined
from tests.support.project import CELERY, OURS
from tests.support.rabbitmq import memory_alarm
from tests.support.waiting import TIMEOUT, wait_until

SOURCE = """
import sys
from celery_wire.brokers.rabbitmq import record_queues
from {package} import Reject

if "worker" in sys.argv:
    record_queues.GRACE_SECONDS = 3

@app.task(name="requeue", **{options})
def requeue():
    journal.record("requeue")
    raise Reject("not now", requeue=True)
"""
SOURCES = {
    OURS: SOURCE.format(package="celery_wire", options={}),
    CELERY: SOURCE.format(package="celery.exceptions", options={"shared": False}),
}
SHARED_EXCHANGES = {"celery-wire.direct", "celery-wire.cut-off"}
NO_RECORD = "run without a record of their start"


def send_records(app, token, count, **options):
    return app.send_many("record", [([token], {})] * count, **options)


def started(journal, token):
    return sorted(run["id"] for run in journal.runs(token))


def ids_of(results):
    return sorted(result.id for result in results)


def wait_for_success(results):
    for result in results:
        wait_until(result.ready)
        assert result.state == "SUCCESS"


def marked_claims(url):
    with redis.from_url(url) as client:
        return sum(client.scard(key) for key in client.keys("celery-wire.claims.*.marked"))


def end_leases(url):
    """Spare the test the wait until a dead worker's leases lapse."""
    with redis.from_url(url) as client:
        for lease in client.zrange("celery-wire.leases", 0, -1):
            client.zadd("celery-wire.leases", {lease: client.time()[0]})


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_every_way_of_being_cut_off(library, broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url, SOURCES[library], library, task_acks_late=False)
    results, waiting = {}, []

    def start_worker():
        options = "-c", "1", "--prefetch-multiplier", "4", "-l", "info"
        return project.start(OURS, "-A", app.main, "worker", *options)

    def hold(token, **options):
        results[token] = app.send_task("hold", [token], **options)
        pid = journal.wait_for(token)["pid"]
        waiting.extend(app.send_task("record", ["waiting"]) for _ in range(2))
        return pid

    worker = start_worker()
    results["requeue"] = app.send_task("requeue")
    os.kill(hold("child"), signal.SIGKILL)

    hold("cold")
    os.kill(worker.pid, signal.SIGQUIT)
    worker.wait()

    worker = start_worker()
    journal.wait_for("waiting", len(waiting))
    # On RabbitMQ it has expired by the time that it comes back, but it did start.
    hold("whole", expires=5)
    worker.kill()
    if broker_url == redis_url:
        end_leases(redis_url)

    start_worker()
    ids = {result.id for result in results.values()}
    wait_until(lambda: quarantined(broker_url) == ids)
    for token, result in results.items():
        assert (token, result.state, len(journal.runs(token))) == (token, "FAILURE", 1)
    assert type(results["whole"].result).__name__ == "WorkerLostError"
    wait_until(lambda: all(result.state == "SUCCESS" for result in waiting))
    assert len(journal.runs("waiting")) == len(waiting)

    journal.release("cold")
    replay = "-A", app.main, "quarantine", "replay", results["cold"].id
    assert project.run(OURS, *replay)[0] == 0
    wait_until(lambda: app.AsyncResult(results["cold"].id).state == "SUCCESS")
    assert len(journal.runs("cold")) == 2


def test_resets_start_no_task_twice(redis_url, proxy_to, project, journal):
    """Not on RabbitMQ, where a reset can lose an acknowledgement, as under Celery."""
    proxy, app = proxy_to(redis_url), project.app(redis_url, redis_url)
    workers = [
        our_worker(project, at_most_once_app(project, url, redis_url), "-c", "2")
        for url in (proxy.url, redis_url)
    ]
    results = []
    for _ in range(4):
        results += send_records(app, "short", 150)
        journal.wait_for("short", len(results) - 100)
        proxy.cut()
        workers[0].wait_for_log("Trying again")
    wait_for_success(results)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert started(journal, "short") == ids_of(results)
    assert quarantined(redis_url) == set()


def test_a_backlog_behind_a_silent_connection_starts_once(
    broker_url, redis_url, proxy_to, project, journal
):
    proxy, app = proxy_to(broker_url), project.app(broker_url, redis_url)
    on_redis = broker_url == redis_url
    held, backlog = app.send_task("hold", ["held"]), send_records(app, "backlog", 3)
    url = proxy.url + ("" if on_redis else "?heartbeat=1")
    silenced = at_most_once_app(project, url, redis_url, CELERY)
    worker = our_worker(project, silenced, "--prefetch-multiplier", "4")
    journal.wait_for("held")
    worker.wait_for_log(" received", 4)
    peer = our_worker(project, at_most_once_app(project, broker_url, redis_url))
    proxy.close_server_side()
    wait_for_success(backlog)
    if not on_redis:
        # Until it notices, a worker acknowledges into the void and starts tasks, as Celery's does.
        # The log cannot tell, since another of its connections may notice first.
        inspect = app.control.inspect(timeout=1, limit=2)
        wait_until(lambda: list((inspect.reserved() or {}).values()) == [[], []])
    journal.release("held")
    wait_for_success([held])
    assert (peer.stop(), worker.stop()) == (0, 0)
    assert started(journal, "backlog") == ids_of(backlog)
    assert started(journal, "held") == [held.id]


def test_on_redis_the_next_short_task_starts_without_a_round_trip(
    redis_url, proxy_to, project, journal
):
    proxy, app = proxy_to(redis_url), project.app(redis_url, redis_url)
    source = (
        "from celery_wire.worker.core import claims\n"
        "if 'worker' in sys.argv: claims._PREPARATION_LIFETIME = 60"
    )
    our_worker(project, at_most_once_app(project, proxy.url, redis_url, source=source))
    journal.release("short")
    wait_for_success([app.send_task("hold", ["short"]) for _ in range(3)])
    app.send_task("hold", ["held"])
    journal.wait_for("held")
    send_records(app, "next", 2)
    wait_until(lambda: marked_claims(redis_url) == 2)
    # Redis answers in order, so the worker has the mark's confirmation once it renews again.
    with redis.from_url(redis_url) as client:
        for _ in range(2):
            before = client.zrange("celery-wire.leases", 0, 0, withscores=True)
            wait_until(lambda b=before: client.zrange("celery-wire.leases", 0, 0, False, True) != b)
    proxy.silence()
    journal.release("held")
    journal.wait_for("next")
    assert marked_claims(redis_url) == 2


def test_tasks_start_while_an_alarm_blocks_their_records(
    rabbitmq_server, amqp_url, redis_url, project, journal
):
    """Each backlog is longer than the prefetch, so the consuming connection is not blocked."""
    client = project.app(amqp_url, redis_url)
    app = at_most_once_app(project, amqp_url, redis_url, CELERY)
    options = "--prefetch-multiplier", "2"
    workers = [our_worker(project, app, *options)]
    client.send_task("hold", ["held"])
    journal.wait_for("held")
    results = send_records(client, "short", 20) + send_records(client, "short", 20, queue="late")
    with memory_alarm(rabbitmq_server):
        journal.release("held")
        workers.append(our_worker(project, app, *options, "-Q", "late"))
        wait_for_success(results)
        for worker in workers:
            worker.wait_for_log(NO_RECORD)
    assert [(worker.stop(), worker.log.count(NO_RECORD)) for worker in workers] == [(0, 1)] * 2
    assert started(journal, "short") == ids_of(results)
    assert quarantined(amqp_url) == set()


@pytest.mark.parametrize("obstacle", ["permission", "policy", "max-queues"])
def test_tasks_run_although_their_records_are_refused(
    obstacle, vhost, amqp_url, redis_url, project, journal
):
    if obstacle == "permission":
        vhost.permit_only(r"^(?!celery-wire\.)")
    elif obstacle == "max-queues":
        vhost.limit_queues(2)  # The task queue, and one for control commands.
    else:
        vhost.set_policy(r"^celery-wire\.running", {"max-length": 0, "overflow": "reject-publish"})
    app = at_most_once_app(project, amqp_url, redis_url, CELERY)
    worker = our_worker(project, app)
    client = project.app(amqp_url, redis_url)
    results = send_records(client, "short", 20)
    wait_for_success(results)
    worker.wait_for_log(NO_RECORD)
    # It stops in the middle of tasks that are quick enough for batches.
    backlog = send_records(client, "backlog", 1000)
    journal.wait_for("backlog", 100)
    app.control.shutdown()
    assert (worker.wait(), worker.log.count(NO_RECORD)) == (0, 1)
    assert started(journal, "short") == ids_of(results)
    wait_until(lambda: vhost.ready("celery") == len(backlog) - len(journal.runs("backlog")))
    assert {n for n in vhost.names("exchanges") if n.startswith("celery-wire.")} <= SHARED_EXCHANGES


def test_a_worker_that_is_back_within_the_grace_period_keeps_its_task(
    broker_url, redis_url, request, proxy_to, project, journal
):
    grace = 7
    proxy, app = proxy_to(broker_url), project.app(broker_url, redis_url)
    worker = our_worker(project, at_most_once_app(project, proxy.url, redis_url, CELERY, grace))
    held = app.send_task("hold", ["held"])
    journal.wait_for("held")
    peer = our_worker(project, at_most_once_app(project, broker_url, redis_url, grace=grace))
    proxy.cut()
    worker.wait_for_log("Trying again")
    proxy.refuse()
    lost_at = time.monotonic()
    if broker_url == redis_url:
        with redis.from_url(redis_url) as client:
            # The peer's lease and the marked one are left.
            wait_until(lambda: client.zcard("celery-wire.leases") == 2)
    else:
        vhost = request.getfixturevalue("vhost")
        queues = [name for name in vhost.names("queues") if ".grace." in name]
        wait_until(lambda: any(map(vhost.ready, queues)))
    proxy.restore()
    # A record gets to the grace queue after 2 s. A second is left for the peer to act.
    wait_until(lambda: time.monotonic() > lost_at + grace + 3)
    assert held.state == "PENDING"
    journal.release("held")
    wait_for_success([held])
    assert (worker.stop(), peer.stop()) == (0, 0)
    assert (started(journal, "held"), quarantined(broker_url)) == ([held.id], set())
    if broker_url == redis_url:
        assert marked_claims(redis_url) == 0
    else:
        assert vhost.ready("celery-wire.cut-off.celery") == 0
        assert vhost.names("queues").isdisjoint(queues)


def test_a_crash_in_a_backlog_fails_at_most_one_unstarted_task_for_each_process(
    broker_url, redis_url, project, journal
):
    app = at_most_once_app(project, broker_url, redis_url, grace=1)
    results = send_records(app, "short", 300)
    held = [app.send_task("hold", ["held"]) for _ in range(2)]
    results += send_records(app, "short", 300)
    worker = our_worker(project, app, "-c", "2")
    journal.wait_for("held", 2)
    if broker_url != redis_url:
        # RabbitMQ may drop what it has not yet read from a dead connection. Any reply comes later.
        assert app.control.ping(timeout=TIMEOUT, limit=1)
    worker.kill()
    worker = our_worker(project, app, "-c", "2")
    for result in results + held:
        wait_until(result.ready)
    assert worker.stop() == 0
    failed = {result.id for result in results + held if result.state == "FAILURE"}
    starts = started(journal, "short") + started(journal, "held")
    assert len(starts) == len(set(starts))
    assert set(ids_of(held)) <= failed == quarantined(broker_url)
    assert len(failed - set(starts)) <= 2


def test_a_crash_in_the_middle_of_a_batch_starts_no_task_twice(redis_url, project, journal):
    """On Redis, the pool process marks these tasks itself."""
    source = """
@app.task(name="kill")
def kill():
    import os, signal
    os.kill(os.getppid(), signal.SIGKILL)
    journal.hold("never")
"""
    app = at_most_once_app(project, redis_url, redis_url, grace=1, source=source)
    results = send_records(app, "short", 700)
    killer = app.send_task("kill")
    results += send_records(app, "short", 300)
    assert project.start(OURS, "-A", app.main, "worker", "-c", "2").wait() == -signal.SIGKILL
    worker = our_worker(project, app, "-c", "2")
    for result in (*results, killer):
        wait_until(result.ready)
    assert worker.stop() == 0
    failed = {result.id for result in results if result.state == "FAILURE"}
    starts = started(journal, "short")
    assert (len(starts), killer.state) == (len(set(starts)), "FAILURE")
    # One more for each process. The other process may also have begun a task, and not yet have
    # reached the line that records it.
    assert len(failed - set(starts)) <= 2 + 1
    assert failed | set(starts) == set(ids_of(results))


@pytest.mark.parametrize("library", [OURS, CELERY])
def test_a_clean_shutdown_leaves_nothing_of_the_worker(
    library, broker_url, redis_url, request, project, journal
):
    worker = our_worker(
        project, at_most_once_app(project, broker_url, redis_url, library), "-c", "2"
    )
    results = send_records(project.app(broker_url, redis_url), "short", 300)
    journal.wait_for("short", 20)
    assert worker.stop() == 0
    left = len(results) - len(journal.runs("short"))
    if broker_url == redis_url:
        with redis.from_url(redis_url) as client:
            assert client.keys("celery-wire.*") + client.keys("unacked*") == []
            assert client.llen("celery") == left
    else:
        vhost = request.getfixturevalue("vhost")
        shared = {"celery", "celery-wire.cut-off.celery", "celery-wire.revoked"}
        streams = {"celery-wire.attempts", "celery-wire.parking"}
        wait_until(lambda: vhost.names("queues") <= shared | streams)
        assert {
            n for n in vhost.names("exchanges") if n.startswith("celery-wire.")
        } <= SHARED_EXCHANGES
        wait_until(lambda: vhost.ready("celery") == left)
        assert vhost.ready("celery-wire.cut-off.celery") == 0
