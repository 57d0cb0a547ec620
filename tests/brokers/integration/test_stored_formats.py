"""What version 1 leaves on a broker, written out by hand. Every later release must read it."""

import hashlib
import json
import time
from contextlib import contextmanager
from datetime import datetime

import pika
import pytest
import redis

from celery_wire.protocol.safety.revocation import Revocation, write_revocation
from tests.support.commands import cli, listed
from tests.support.project import OURS
from tests.support.stored_task import BODY, ENVELOPE, HEADERS
from tests.support.waiting import wait_until

LABEL = {
    "id": "0123456789ab",
    "reason": "NotRegistered: record",
    "time": "2020-01-01T00:00:00+00:00",
    "worker": "w@host",
    "task_id": "old",
    "task": "record",
}
REVOKE = b'{"version": 1, "ids": ["gone"], "stamps": {"batch": [7]}}'
STREAM = {"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 1048576}
PARKING = {
    "x-queue-type": "quorum",
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
    "x-message-ttl": 262144000,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "celery",
}
ATTEMPTS = "celery-wire.attempts." + hashlib.sha256(b'["celery", "old", 0, 0]').hexdigest()[:32]
CUT_OFF = "celery-wire.cut-off.celery"
DAY = 86400
WEEK = 604800
TAKE_OVER_AT_ONCE = """
import sys
from celery_wire.brokers.redis import consumer

if "worker" in sys.argv:
    consumer._TAKEOVER_DELAY = 0
"""


def put(url, queue, arguments, body, **properties):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(queue, durable=True, arguments=arguments)
        properties = pika.BasicProperties("application/json", "utf-8", **properties)
        channel.basic_publish("", queue, body, properties)


def leave_a_dead_workers_claim(url, queue):
    with redis.from_url(url) as client:
        client.hset("unacked", "tag", f'[{ENVELOPE},"","{queue}"]')
        client.zadd("unacked_index", {"tag": time.time() - 13})
        client.sadd("celery-wire.claims.w@host.0123", "tag")
        client.zadd("celery-wire.leases", {"w@host.0123": time.time() - 1})


def fill_redis(url):
    with redis.from_url(url) as client:
        client.sadd("celery-wire.queues", "celery")
        client.hset("unacked", "celery-wire.1", f'[{ENVELOPE},"","celery"]')
        for key in ("unacked_index", "celery-wire.parked.celery"):
            client.zadd(key, {"celery-wire.1": 1577836800})
        fields = {"version": "1", **LABEL, "original": ENVELOPE}
        client.xadd("celery-wire.quarantine.celery", fields)
        client.zadd("celery-wire.revoked", {REVOKE: 4102444800})


def fill_rabbitmq(url):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        connection.channel().queue_declare("celery", durable=True)
    put(url, "celery-wire.queues", STREAM, b"celery")
    put(url, "celery-wire.parked.262144000.celery", PARKING, BODY, headers=HEADERS)
    labelled = HEADERS | {"celery-wire-quarantine": {"version": "1", **LABEL}}
    put(url, "celery-wire.quarantine.celery", {"x-queue-type": "classic"}, BODY, headers=labelled)
    put(url, "celery-wire.revoked", STREAM | {"x-max-age": "90D"}, REVOKE, timestamp=1577836800)


def test_version_1_is_read(broker_url, project, journal):
    (fill_redis if broker_url.startswith("redis") else fill_rabbitmq)(broker_url)
    (entry,) = listed(broker_url)
    assert entry.items() >= LABEL.items()
    cli(broker_url, "quarantine", "replay", LABEL["id"])
    assert "Restored 1 " in cli(broker_url, "unpark").stdout

    app = project.app(broker_url)
    app.send_task("record", ["gone"], task_id="gone")
    # These declare the queues again, which RabbitMQ refuses if their arguments have changed.
    app.send_task("echo", [1], countdown=10**6)
    app.send_task("unknown")
    app.send_task("record", ["last"])
    worker = project.worker(app)
    journal.wait_for("last")
    assert worker.stop() == 0
    assert (len(journal.runs("old")), journal.runs("gone")) == (2, [])
    assert "Trying again" not in worker.log
    ((revocation, _),) = app.broker.revocations.read()
    assert revocation == Revocation(["gone"], {"batch": [7]})
    assert json.loads(write_revocation(revocation)) == json.loads(REVOKE)


@pytest.mark.parametrize(("count", "state", "runs"), [(1, "SUCCESS", 1), (2, "FAILURE", 0)])
def test_a_count_of_attempts_of_version_1_is_honoured(
    count, state, runs, broker_url, redis_url, request, project, journal
):
    if broker_url == redis_url:
        leave_a_dead_workers_claim(redis_url, "celery")
        with redis.from_url(redis_url) as client:
            client.set(ATTEMPTS, count, ex=WEEK)
    else:
        put(broker_url, "celery", {}, BODY, headers=HEADERS | {"redelivered": True})
        for _ in range(count):
            put(broker_url, ATTEMPTS, {"x-queue-type": "classic", "x-expires": WEEK * 1000}, b"")
    app = project.app(broker_url, redis_url, TAKE_OVER_AT_ONCE)
    worker = project.worker(app)
    wait_until(app.AsyncResult("old").ready)
    assert worker.stop() == 0
    assert (app.AsyncResult("old").state, len(journal.runs("old"))) == (state, runs)
    assert len(listed(broker_url)) == 1 - runs
    if broker_url == redis_url:
        with redis.from_url(redis_url) as client:
            assert not client.exists(ATTEMPTS)
    else:
        assert ATTEMPTS not in request.getfixturevalue("vhost").names("queues")


@pytest.mark.parametrize("stage", ["marked", "cut-off"])
def test_a_started_task_of_version_1_does_not_start_again(
    stage, broker_url, redis_url, project, journal
):
    app = project.app(broker_url, redis_url, TAKE_OVER_AT_ONCE, task_acks_late=False)
    if broker_url != redis_url and stage == "marked":
        with pika.BlockingConnection(pika.URLParameters(broker_url)) as connection:
            connection.channel().queue_declare(CUT_OFF, durable=True)
        custody = {
            "x-queue-type": "classic",
            "x-message-ttl": 100,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": CUT_OFF,
        }
        put(broker_url, "celery-wire.custody.0123", custody, BODY, headers=HEADERS)
    elif broker_url != redis_url:
        put(broker_url, CUT_OFF, {}, BODY, headers=HEADERS)
    elif stage == "marked":
        leave_a_dead_workers_claim(redis_url, CUT_OFF)
    else:
        with redis.from_url(redis_url) as client:
            client.lpush(CUT_OFF, ENVELOPE)
    project.worker(app)
    (entry,) = wait_until(lambda: listed(broker_url))
    assert (entry["task_id"], entry["queue"]) == ("old", "celery")
    assert type(app.AsyncResult("old").result).__name__ == "WorkerLostError"
    assert journal.runs("old") == []


def leave_beats_version_1(url, name, entries):
    state = json.dumps({"version": 1, "entries": entries})
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            client.set(f"celery-wire.beat.state.{name}", state)
    else:
        for part in ("state", "view"):
            arguments = {"x-queue-type": "classic", "x-max-length": 1}
            put(url, f"celery-wire.beat.{part}.{name}", arguments, state)


@contextmanager
def beats_lock_of_version_1(url, name):
    lock = f"celery-wire.beat.lead.{name}"
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            client.set(lock, "0123")
            yield
            client.delete(lock)
    else:
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            connection.channel().queue_declare(lock, exclusive=True)
            yield


def test_beats_version_1_is_migrated_once_its_leader_has_stopped(broker_url, project):
    entries = {name: {"task": "echo", "args": [1], "schedule": DAY} for name in ("due", "sent")}
    app = project.app(broker_url, beat_schedule=entries)
    now = int(time.time())
    overdue, recent = ({"schedule": "every 86400 s", "last": now - ago} for ago in (DAY + 9, 9))

    def next_runs():
        _, output = project.run(OURS, "-A", app.main, "beat", "--list", "--json")
        rows = json.loads(output)
        return {row["name"]: datetime.fromisoformat(row["next_run"]).timestamp() for row in rows}

    with beats_lock_of_version_1(broker_url, app.main):
        leave_beats_version_1(broker_url, app.main, {"due": overdue, "sent": overdue})
        beats = [project.start(OURS, "-A", app.main, "beat", "-l", "info") for _ in range(2)]
        for beat in beats:
            beat.wait_for_log("until every beat of the earlier release has stopped")
        leave_beats_version_1(broker_url, app.main, {"due": overdue, "sent": recent})
        assert next_runs()["sent"] == now - 9 + DAY
    wait_until(lambda: any("Beat sent due" in beat.log for beat in beats))
    assert next_runs() == dict.fromkeys(entries, now - 9 + DAY)
    assert [beat.stop() for beat in beats] == [0, 0]
    assert app.broker.purge("celery") == 1
    assert app.broker.beat_store(app.main).peek().version_1 is None


def test_beats_version_2_is_read_and_written(broker_url, project):
    app = project.app(
        broker_url, beat_schedule={"daily": {"task": "echo", "args": [1], "schedule": DAY}}
    )
    now = int(time.time())
    call = hashlib.sha256(b'[["echo",[1],{},{},"","celery"]]').hexdigest()[:16]
    ours = {"call": call, "schedule": "every 86400 s", "last": now - DAY, "seen": now - DAY}
    others = ours | {"call": "0123456789abcdef", "last": now, "sent": now}
    name = f"celery-wire.beat.entries.{app.main}"
    state = json.dumps({"version": 2, "entries": {"daily": [ours, others]}})
    if broker_url.startswith("redis"):
        with redis.from_url(broker_url) as client:
            client.set(name, state)
    else:
        put(broker_url, name, STREAM | {"x-max-length-bytes": 4194304}, state, message_id="0123")
    project.start(OURS, "-A", app.main, "beat", "-l", "info").wait_for_log("Beat sent daily")
    written = json.loads(app.broker.beat_store(app.main).peek().state)
    sent = ours | {"last": now, "sent": now, "seen": pytest.approx(now, abs=600)}
    assert written == {"version": 2, "entries": {"daily": [others, sent]}}
