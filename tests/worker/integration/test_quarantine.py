import base64
import json
import os
import signal

import pika
import pytest
import redis

from celery_wire import NotRegistered, WorkerLostError
from tests.support.commands import cli, listed
from tests.support.waiting import TIMEOUT, wait_until

GARBAGE = b"\xff\x00 not a task \x1b[2J"


def wait_for_entries(url, count):
    return wait_until(lambda: len(entries := listed(url)) == count and entries)


def put(url, body):
    if url.startswith("redis"):
        with redis.from_url(url) as client:
            client.lpush("celery", body)
    else:
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            connection.channel().basic_publish("", "celery", body)


def test_the_four_commands(broker_url, redis_url, project):
    app = project.app(broker_url, redis_url)
    assert listed(broker_url) == []
    worker = project.worker(app)
    result = app.send_task("new", [2])
    with pytest.raises(NotRegistered):
        result.get(timeout=TIMEOUT)
    put(broker_url, GARBAGE)
    put(broker_url, GARBAGE)
    unknown, first, second = entries = wait_for_entries(broker_url, 3)
    assert listed(broker_url) == entries
    assert (unknown["task"], unknown["task_id"], unknown["queue"]) == ("new", result.id, "celery")
    assert "NotRegistered" in unknown["reason"]
    assert result.id in cli(broker_url, "quarantine", "list").stdout

    assert cli(broker_url, "quarantine", "show", first["id"], "--raw").stdout_bytes == GARBAGE
    shown = json.loads(cli(broker_url, "quarantine", "show", first["id"], "--json").stdout)
    assert base64.b64decode(shown["original_base64"]) == GARBAGE
    cli(broker_url, "quarantine", "drop", first["id"])
    assert listed(broker_url) == [unknown, second]

    worker.stop()
    deployed = project.app(broker_url, redis_url, "app.task(name='new')(lambda x: x * 2)")
    status, output = project.run(
        "celery-wire", "-A", deployed.main, "quarantine", "replay", result.id
    )
    assert status == 0, output
    assert app.AsyncResult(result.id).state == "PENDING"
    project.worker(deployed)
    assert app.AsyncResult(result.id).get(timeout=TIMEOUT) == 4
    assert listed(broker_url) == [second]


def test_properties_that_cannot_be_read_are_kept_and_replayed(amqp_url, project):
    class YearTenThousand(pika.BasicProperties):
        def encode(self):
            table = b"\x04whenT" + (2**40).to_bytes(8, "big")
            return [b"\x20\x00", len(table).to_bytes(4, "big"), table]

    project.worker(project.app(amqp_url))
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        connection.channel().basic_publish("", "celery", GARBAGE, YearTenThousand())
    (entry,) = wait_for_entries(amqp_url, 1)
    assert "unreadable AMQP properties" in entry["reason"]
    assert cli(amqp_url, "quarantine", "show", entry["id"], "--raw").stdout_bytes == GARBAGE
    cli(amqp_url, "quarantine", "replay", "--all")
    (again,) = wait_for_entries(amqp_url, 1)
    assert again["id"] != entry["id"]
    assert (again["reason"], again["size"]) == (entry["reason"], len(GARBAGE))


def test_an_at_most_once_task_whose_process_dies_is_kept(broker_url, redis_url, project, journal):
    app = project.app(broker_url, redis_url, task_acks_late=False)
    project.worker(app)
    result = app.send_task("hold", ["a"])
    os.kill(journal.wait_for("a")["pid"], signal.SIGKILL)
    with pytest.raises(WorkerLostError):
        result.get(timeout=TIMEOUT)
    assert wait_for_entries(broker_url, 1)[0]["task_id"] == result.id
    assert len(journal.runs("a")) == 1


def test_a_task_that_kills_its_worker_gets_three_attempts(broker_url, redis_url, project, journal):
    # On Redis each worker would wait for the last one's lease, so the claims are put back here.
    def restore_claims():
        with redis.from_url(broker_url) as client:
            for tag in client.zrange("unacked_index", 0, -1):
                envelope = json.loads(client.hget("unacked", tag))[0]
                envelope["properties"]["delivery_info"]["redelivered"] = True
                envelope["headers"]["redelivered"] = True
                client.rpush("celery", json.dumps(envelope))
            client.delete("unacked", "unacked_index")

    source = """
        import os, signal

        @app.task(name="kill")
        def kill():
            journal.wait_for("bystander", min(len(journal.runs("kill")) + 1, 2))
            journal.record("kill")
            os.kill(os.getppid(), signal.SIGKILL)
            journal.hold("never")
    """
    app = project.app(broker_url, redis_url, source)
    bystander = app.send_task("hold", ["bystander"])
    killer = app.send_task("kill")
    for attempt in (1, 2, 3):
        if attempt == 3:
            journal.release("bystander")
        worker = project.start("celery-wire", "-A", app.main, "worker", "-c", "2")
        assert worker.wait() == -signal.SIGKILL
        if broker_url.startswith("redis"):
            restore_claims()
    project.worker(app, "-c", "2")
    assert bystander.get(timeout=TIMEOUT) == "bystander"
    with pytest.raises(WorkerLostError):
        killer.get(timeout=TIMEOUT)
    assert len(journal.runs("kill")) == 3
    assert [entry["task_id"] for entry in wait_for_entries(broker_url, 1)] == [killer.id]
