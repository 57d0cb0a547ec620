"""A task without acks_late never starts twice, and is not lost either. For both kinds of app."""

import json
import os
import signal

import pytest
import redis
from click.testing import CliRunner

from celery_wire.cli.main import main
from tests.support.project import CELERY, OURS
from tests.support.waiting import wait_until

SOURCE = """
import sys
from celery_wire.brokers.rabbitmq import start_records
from {package} import Reject

if "worker" in sys.argv:
    start_records.GRACE_SECONDS = 3

@app.task(name="requeue", **{options})
def requeue():
    journal.record("requeue")
    raise Reject("not now", requeue=True)
"""
SOURCES = {
    OURS: SOURCE.format(package="celery_wire", options={}),
    CELERY: SOURCE.format(package="celery.exceptions", options={"shared": False}),
}


def quarantined(url):
    listing = CliRunner().invoke(main, ["-b", url, "quarantine", "list", "--json"])
    return {entry["task_id"] for entry in json.loads(listing.stdout)}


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
