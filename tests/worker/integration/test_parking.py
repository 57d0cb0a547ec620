import signal
import time
from datetime import UTC, datetime, timedelta

import redis

from celery_conform import servers
from celery_wire.protocol.safety.revocation import Revocation
from tests.support.project import CELERY
from tests.support.waiting import TIMEOUT, wait_until

YEARS_OFF = datetime.now(UTC) + timedelta(days=1000)


def scheduled(app):
    (entries,) = app.control.inspect(timeout=TIMEOUT, limit=1).scheduled().values()
    return [entry["request"]["id"] for entry in entries]


def test_revokes_outlive_every_worker(broker_url, project, journal):
    app = project.app(broker_url)
    celery = project.app(broker_url, library=CELERY)
    worker = project.worker(app)
    celery.control.revoke("theirs", reply=True, limit=1, timeout=TIMEOUT)
    celery.control.revoke_by_stamped_headers({"by": "them"}, reply=True, limit=1, timeout=TIMEOUT)
    assert worker.stop() == 0
    app.control.revoke("ours")
    app.control.revoke_by_stamped_headers({"by": "us"})

    for task_id in ("theirs", "ours"):
        celery.send_task("record", ["revoked"], task_id=task_id, countdown=0.2)
    for stamp in ("them", "us"):
        signature = celery.signature("record", ["revoked"])
        signature.stamp(by=stamp)
        signature.delay()
    celery.send_task("record", ["last"], countdown=0.5)
    worker = project.worker(app)
    journal.wait_for("last")
    assert journal.runs("revoked") == []


def test_unpark_restores_tasks_for_celery(broker_url, project):
    app = project.app(broker_url)
    worker = project.worker(app)
    ids = [app.send_task("echo", [1], eta=YEARS_OFF - timedelta(days=n)).id for n in (0, 1, 2, 999)]
    wait_until(lambda: scheduled(app) == ids[::-1])
    assert worker.stop() == 0
    assert project.run("celery-wire", "-A", app.main, "unpark") == (
        0,
        "Restored 4 parked tasks.\n",
    )
    project.worker(project.app(broker_url, library=CELERY))
    wait_until(lambda: sorted(scheduled(app)) == sorted(ids))


def test_a_revoke_is_kept_past_the_eta_of_a_task_that_is_not_yet_parked(redis_url, project):
    app = project.app(redis_url)
    app.broker.revocations.record(Revocation(["one"]), time.time(), YEARS_OFF.timestamp())
    ((_, until),) = app.broker.revocations.read()
    assert until > YEARS_OFF.timestamp()


def test_a_revoked_task_years_off_is_discarded_when_a_worker_next_gets_it(broker_url, project):
    app = project.app(broker_url)
    worker = project.worker(app)
    result = app.send_task("echo", [1], eta=YEARS_OFF)
    wait_until(lambda: scheduled(app))
    assert worker.stop() == 0
    app.control.revoke(result.id)
    if broker_url.startswith("redis"):
        assert app.broker.revocations.read()[0][1] > YEARS_OFF.timestamp()
    assert app.broker.admin.unpark("celery") == 1
    project.worker(app).wait_for_log(f"{result.id}] revoked")


def test_scheduled_shows_the_thousand_soonest(broker_url, project):
    app = project.app(broker_url)
    project.worker(app, "-c", "4")
    for number in reversed(range(1010)):
        app.send_task("echo", [1], task_id=str(number), eta=YEARS_OFF + timedelta(seconds=number))
    wait_until(lambda: scheduled(app) == [str(number) for number in range(1000)])


def test_celerys_sweep_takes_only_what_a_lost_worker_left(redis_url, project, journal):
    app = project.app(redis_url)
    worker = project.worker(app)
    app.send_task("record", ["parked"], eta=YEARS_OFF)
    app.send_task("hold", ["running"])
    started = journal.wait_for("running")["time"]
    options = {"visibility_timeout": 5, "unacked_restore_interval": 0.2}
    options["unacked_restore_throttle"] = 1
    project.worker(project.app(redis_url, library=CELERY, broker_transport_options=options))
    wait_until(lambda: time.time() > started + 6)
    assert len(journal.runs("running")) == 1
    worker.kill()
    journal.wait_for("running", 2)
    with redis.from_url(redis_url) as client:
        (tag,) = client.zrange("celery-wire.parked.celery", 0, -1)
        assert client.hexists("unacked", tag)


def test_with_only_celery_left_a_parked_task_runs(broker_url, project, journal):
    app = project.app(broker_url)
    worker = project.worker(app)
    eta = datetime.now(UTC) + timedelta(seconds=2)
    result = app.send_task("record", ["a"], eta=eta)
    worker.wait_for_log(f"{result.id}] received")
    assert worker.stop() == 0
    sweeps = {"visibility_timeout": 1, "unacked_restore_interval": 0.2}
    options = sweeps | {"unacked_restore_throttle": 1} if broker_url.startswith("redis") else {}
    project.worker(project.app(broker_url, library=CELERY, broker_transport_options=options))
    assert journal.wait_for("a")["time"] >= eta.timestamp()


def test_a_full_redis_is_drained(project, journal):
    with servers.start("redis", "local") as server, redis.from_url(server.url) as client:
        app = project.app(server.url, server.url)
        app.send_task("echo", [1], eta=YEARS_OFF)
        app.send_task("unknown")
        app.send_task("hold", ["redelivered"])
        results = [app.send_task("echo", [number]) for number in range(20)]
        worker = project.worker(app)
        journal.wait_for("redelivered")
        worker.signal_group(signal.SIGQUIT)
        worker.wait()
        journal.release("redelivered")
        client.config_set("maxmemory", 1)
        app.control.revoke(results.pop().id)
        worker = project.worker(app)
        assert [result.get(timeout=TIMEOUT) for result in results] == list(range(19))
        client.config_set("maxmemory", 0)
        wait_until(lambda: app.control.ping(timeout=0.5, limit=1))
        wait_until(lambda: client.pubsub_channels("__redis__:invalidate"))
        assert worker.stop() == 0
        assert (client.llen("celery"), client.hlen("unacked")) == (0, 1)
        assert "Trying again" not in worker.log


def test_no_task_waits_for_a_stream_that_is_out_of_order(vhost, amqp_url, redis_url, project):
    vhost.permit_only(r"^(?!celery-wire\.(queues|attempts)$)")
    app = project.app(amqp_url, redis_url)
    worker = project.worker(app)
    parked = app.send_task("echo", [1], countdown=2, headers={"redelivered": True})
    assert parked.get(timeout=TIMEOUT) == 1
    assert worker.stop() == 0
