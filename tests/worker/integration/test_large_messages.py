"""A message that is huge once it is decoded neither swells nor kills the main process."""

import json
import sys
import uuid
import zlib
from datetime import UTC, datetime, timedelta

import pika
import pytest
import redis

from celery_wire.protocol import envelope
from celery_wire.protocol.message import Message
from tests.support.commands import listed
from tests.support.project import CELERY, OURS
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.workers import NODE, ending_of, peak_mebibytes, ready_worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in /proc")

# It stands for the bulk, which is 0.6 MB of JSON, 5 kB compressed, and 23 MiB decoded.
BULK = "the bulk"
BULK_JSON = "[" + ",".join(["[[[[{}]]]]"] * 56_000) + "]"
# MiB
MOST_GROWTH = 15

SOURCE = """
import os
from kombu.utils.json import register_type

class Fatal:
    pass

def read_fatal(_):
    journal.record("read")
    os.kill(os.getpid(), 9)

if __import__("sys").argv[0].endswith("celery-wire"):
    register_type(Fatal, "fatal", str, read_fatal)

@app.task(name="take")
def take(*_, token=None):
    if token:
        journal.record(token)
        journal.hold(token)
    return "taken"
"""


def with_bulk(value):
    return json.dumps(value).replace(json.dumps(BULK), BULK_JSON).encode()


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def publish(url, body, headers, exchange="", **properties):
    headers = {"compression": "application/x-gzip", **headers}
    body = zlib.compress(body, 1)
    if url.startswith("redis"):
        message = Message(body, "application/json", "utf-8", headers, **properties)
        raw = with_bulk(json.loads(envelope.wrap(message, exchange, "celery", uuid.uuid4().hex)))
        with redis.from_url(url) as client:
            if exchange:
                database = client.get_connection_kwargs().get("db", 0)
                assert client.publish(f"/{database}.{exchange}", raw)
            else:
                client.lpush("celery", raw)
    else:
        given = pika.BasicProperties("application/json", "utf-8", headers, **properties)
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            connection.channel().basic_publish(exchange, "celery", body, given)


class Site:
    """A worker, and messages for it that have their bulk in one place."""

    def __init__(self, project, broker, backend, library, protocol=2, place="args"):
        self.app = project.app(broker, backend, SOURCE, library, task_acks_late=True)
        self.control = project.app(broker).control
        self.worker = ready_worker(project, self.app, "-E", "--prefetch-multiplier", "4")
        self._broker, self._backend = broker, backend
        self._protocol, self._place = protocol, place
        assert ending_of(self.app.send_task("echo", [1])) == 1
        self._peak = peak_mebibytes(self.worker.pid)

    def send(self, task="take", args=(), token=None, **fields):
        fields = {"task": task, "id": str(uuid.uuid4()), **fields}
        args, kwargs, embed = list(args), {"token": token}, {}
        follower = {"task": "take", "args": [BULK], "options": {"task_id": f"{fields['id']}.next"}}
        if self._place == "args":
            args.append(BULK)
        elif self._place == "headers":
            fields["baggage"] = BULK
        elif self._place == "chord":
            embed["chord"] = follower
            fields |= {"group": (group := str(uuid.uuid4())), "taskset": group, "group_index": 0}
            with redis.from_url(self._backend) as client:
                client.set(f"celery-taskset-meta-{group}.s", 1)
        else:
            embed[self._place] = [follower]
        if self._protocol == 1:
            body, headers = {**fields, **embed, "args": args, "kwargs": kwargs}, {}
        else:
            body, headers = [args, kwargs, embed], fields
        publish(self._broker, with_bulk(body), headers, correlation_id=fields["id"])
        return self.app.AsyncResult(fields["id"])

    def listed(self, command):
        entries = self.control.inspect([NODE], timeout=TIMEOUT).request(command)[NODE]
        return [entry.get("request", entry)["id"] for entry in entries]

    def assert_has_not_grown(self):
        assert self.control.ping([NODE], timeout=TIMEOUT)
        assert peak_mebibytes(self.worker.pid) - self._peak < MOST_GROWTH


@pytest.mark.parametrize(
    ("broker_url", "library", "protocol", "place"),
    [
        ("redis_url", OURS, 2, "args"),
        ("amqp_url", OURS, 1, "args"),
        ("amqp_url", OURS, 2, "chain"),
        ("redis_url", OURS, 2, "chord"),
        ("redis_url", OURS, 2, "headers"),
        ("redis_url", CELERY, 1, "callbacks"),
        ("amqp_url", CELERY, 2, "args"),
    ],
    indirect=["broker_url"],
)
def test_whatever_becomes_of_a_huge_task(
    broker_url, redis_url, project, journal, library, protocol, place
):
    site = Site(project, broker_url, redis_url, library, protocol, place)
    parked = site.send(eta=after(3600))
    running = site.send(token="running")
    journal.wait_for("running")
    revoked = site.send(token="never")
    wait_until(lambda: site.listed("reserved") == [revoked.id])
    wait_until(lambda: site.listed("scheduled") == [parked.id])
    assert site.listed("active") == [running.id]
    site.control.revoke(revoked.id)
    assert ending_of(revoked) == "TaskRevokedError"
    journal.release("running")
    assert ending_of(running) == "taken"
    if place in ("chain", "callbacks", "chord"):
        assert ending_of(site.app.AsyncResult(f"{running.id}.next")) == "taken"

    endings = {
        "TaskRevokedError": site.send(expires=after(-1)),
        "NotRegistered": site.send("unknown"),
        "TimeLimitExceeded": site.send(token="late", timelimit=[1, None]),
    }
    assert list(map(ending_of, endings.values())) == list(endings)
    assert not journal.runs("never")
    site.assert_has_not_grown()


def test_huge_control_messages(broker_url, redis_url, project):
    site = Site(project, broker_url, redis_url, OURS)
    for padding in ([BULK] * 2, "x" * 40_000_000):
        request = {"method": "ping", "arguments": {"padding": padding}}
        publish(broker_url, with_bulk(request), {}, "celery.pidbox")
    site.worker.wait_for_log("Skipping a control message", 2)
    site.assert_has_not_grown()

    ids = [str(uuid.uuid4()) for _ in range(3000)]
    (reply,) = site.control.revoke(ids, destination=[NODE], reply=True, timeout=TIMEOUT)
    assert reply == {NODE: {"ok": "3000 tasks flagged as revoked"}}


@pytest.mark.parametrize(
    ("broker_url", "library"), [("amqp_url", OURS), ("redis_url", CELERY)], indirect=["broker_url"]
)
def test_a_body_that_kills_its_reader_runs_out_of_attempts(
    broker_url, redis_url, project, journal, library
):
    site = Site(project, broker_url, redis_url, library)
    result = site.send(args=[{"__type__": "fatal", "__value__": ""}])
    assert ending_of(result) == "WorkerLostError"
    assert result.state == "FAILURE"
    (entry,) = wait_until(lambda: listed(broker_url))
    assert entry["task_id"] == result.id
    assert "on attempt 3" in entry["reason"]
    assert site.worker.pid not in [run["pid"] for run in journal.runs("read")]
    assert ending_of(site.app.send_task("echo", [2])) == 2
    site.assert_has_not_grown()


def test_a_protocol_1_body_that_kills_its_reader_fails(redis_url, project):
    site = Site(project, redis_url, redis_url, OURS, protocol=1)
    result = site.send(args=[{"__type__": "fatal", "__value__": ""}])
    assert ending_of(result) == "DecodeError"
    (entry,) = wait_until(lambda: listed(redis_url))
    assert entry["task_id"] == result.id


def test_huge_fields_of_protocol_1(redis_url, project):
    site = Site(project, redis_url, redis_url, OURS, protocol=1)
    fields = {"id": "id", "task": "name", "shadow": "shadow", "root_id": "root_id"}
    for field in fields:
        body = {"task": "take", "id": field, field: "x" * 20_000_000}
        publish(redis_url, json.dumps(body).encode(), {})
    wait_until(lambda: len(listed(redis_url)) == len(fields))
    assert {entry["reason"] for entry in listed(redis_url)} == {
        f"InvalidTaskError: its {name} is longer than 131,072 characters"
        for name in fields.values()
    }
    assert ending_of(site.app.AsyncResult("shadow")) == "InvalidTaskError"
    site.assert_has_not_grown()


def test_a_great_many_next_steps(redis_url, project):
    site = Site(project, redis_url, redis_url, OURS)
    callbacks = [{"task": "take", "options": {"queue": "other"}}] * 10_000
    publish(
        redis_url,
        json.dumps([[], {}, {"callbacks": callbacks}]).encode(),
        {"task": "take", "id": "a"},
    )
    with redis.from_url(redis_url) as client:
        wait_until(lambda: client.llen("other") == len(callbacks))
        ids = {json.loads(raw)["headers"]["id"] for raw in client.lrange("other", 0, -1)}
    assert len(ids) == len(callbacks)
    site.assert_has_not_grown()


def test_a_next_step_with_huge_headers(redis_url, project):
    site = Site(project, redis_url, redis_url, OURS)
    callback = {"task": "take", "options": {"headers": {"baggage": [BULK] * 3}}}
    publish(redis_url, with_bulk([[], {}, {"callbacks": [callback]}]), {"task": "take", "id": "a"})
    assert ending_of(site.app.AsyncResult("a")) == "EncodeError"
    site.assert_has_not_grown()
