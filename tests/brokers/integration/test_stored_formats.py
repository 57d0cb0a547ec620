"""What version 1 leaves on a broker, written out by hand. Every later release must read it."""

import json
import time

import pika
import redis

from celery_wire.protocol.safety.revocation import Revocation, write_revocation
from tests.support.commands import cli, listed
from tests.support.project import OURS
from tests.support.stored_task import BODY, ENVELOPE, HEADERS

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
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("celery", durable=True)

        def put(queue, arguments, body, **properties):
            channel.queue_declare(queue, durable=True, arguments=arguments)
            properties = pika.BasicProperties("application/json", "utf-8", **properties)
            channel.basic_publish("", queue, body, properties)

        put("celery-wire.queues", STREAM, b"celery")
        put("celery-wire.parked.262144000.celery", PARKING, BODY, headers=HEADERS)
        labelled = HEADERS | {"celery-wire-quarantine": {"version": "1", **LABEL}}
        put("celery-wire.quarantine.celery", {"x-queue-type": "classic"}, BODY, headers=labelled)
        put("celery-wire.revoked", STREAM | {"x-max-age": "90D"}, REVOKE, timestamp=1577836800)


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


def test_beats_version_1_is_read_and_written(broker_url, project):
    entries = {
        "daily": {"task": "echo", "args": [1], "schedule": 86400},
        "yearly": {"task": "echo", "args": [2], "schedule": "0 0 1 1 *"},
    }
    app = project.app(broker_url, beat_schedule=entries)
    last = int(time.time()) - 86400
    marks = {
        "daily": {"schedule": "every 86400 s", "last": last},
        "yearly": {"schedule": "0 0 1 1 * (UTC)", "last": 4102444800},
    }
    name, state = f"celery-wire.beat.state.{app.main}", {"version": 1, "entries": marks}
    if broker_url.startswith("redis"):
        with redis.from_url(broker_url) as client:
            client.set(name, json.dumps(state))
    else:
        with pika.BlockingConnection(pika.URLParameters(broker_url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            arguments = {"x-queue-type": "classic", "x-max-length": 1}
            channel.queue_declare(name, durable=True, arguments=arguments)
            channel.basic_publish("", name, json.dumps(state))
    project.start(OURS, "-A", app.main, "beat", "-l", "info").wait_for_log("Beat sent daily")
    marks["daily"]["last"] += 86400
    assert json.loads(app.broker.beat_lock(app.main).peek()) == state
