"""Beat on real brokers. No worker runs in most of these, so the queue holds each tick sent."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pika
import pytest

from celery_wire.brokers.base import QueueUnavailable
from celery_wire.brokers.rabbitmq import beat_store
from celery_wire.client.publishing import plan_workflow
from tests.support.beats import entry, last_tick, start_beat, store_last_ticks, wait_for_ticks
from tests.support.project import OURS
from tests.support.waiting import TIMEOUT, wait_until

HOUR = 3600


def test_a_worker_sends_entries_from_wherever_they_are_declared(
    broker_url, redis_url, project, journal
):
    source = """
        @app.task(name="own", schedule=0.2)
        def own():
            journal.record("own")

        echo, record = app.tasks["echo"], app.tasks["record"]
        app.add_periodic_task("* * * * * *", chord([echo.s(1)], record.si("added")))
    """
    app = project.app(broker_url, redis_url, source, beat_schedule={"setting": entry(0.2)})
    worker = project.worker(app, "--beat")
    for token in ("own", "tick", "added"):
        journal.wait_for(token, 2)
    assert worker.stop() == 0


def test_beats_of_one_name_send_each_tick_of_each_entry_once(broker_url, project):
    """Two replicas, and a third beat that has one of their entries, and the name of another."""

    def app_for(queue):
        entries = {"shared": entry(0.25), "own": entry(0.25, options={"queue": queue})}
        return project.app(broker_url, source="app.main = 'one'", beat_schedule=entries)

    app, _, started = app_for("mail"), app_for("billing"), time.time()
    store_last_ticks(app, shared=started, own=started)
    *replicas, other = (start_beat(project, app, module) for module in ("proj1", "proj1", "proj2"))

    def sent(name, beats):
        return sum(beat.log.count(f"Beat sent {name}") for beat in beats)

    wait_until(lambda: all("Beat leads" in b.log or "stands by" in b.log for b in replicas))
    wait_for_ticks(other, "own")
    count = sent("own", replicas)
    wait_until(lambda: sent("own", replicas) >= count + 2)
    standby, leader = sorted(replicas, key=lambda beat: sent("own", [beat]))
    assert leader.stop() == 0
    wait_for_ticks(standby, "own")
    assert other.stop() == 0
    wait_for_ticks(standby, "shared")
    assert standby.stop() == 0
    for name, queue, beats in [("shared", "celery", [*replicas, other]), ("own", "mail", replicas)]:
        ticks = round((last_tick(app, name) - started) / 0.25)
        assert 0 < sent(name, beats) == app.broker.purge(queue) <= ticks
    assert sent("own", [other]) == app.broker.purge("billing")


def test_of_beats_that_race_only_one_commits(broker_url, project):
    app = project.app(broker_url)
    sends = plan_workflow(app, app.tasks["echo"].s(1).__json__()).plan.sends
    app.broker.publish(sends)  # It declares the queue.
    together = threading.Barrier(3)

    def count_to_ten(_):
        with closing(app.broker.beat_store("app")) as store:
            store.load()
            together.wait(TIMEOUT)
            while (count := int(store.load().state or 0)) < 10:
                store.commit(b"%d" % (count + 1), sends)

    with closing(app.broker.beat_store("app")) as late, ThreadPoolExecutor(3) as threads:
        late.load()
        list(threads.map(count_to_ten, range(3)))
        assert late.commit(b"1", sends) is None
        assert (late.load().state, app.broker.purge("celery")) == (b"10", 1 + 10)


def leave_a_claim(amqp_url, store):
    """As a beat does that is killed while it sends."""
    store.load()
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        claim = pika.BasicProperties(message_id="0123", correlation_id="start")
        connection.channel().basic_publish("", "celery-wire.beat.entries.app", b"", claim)
    wait_until(lambda: store.load().is_claimed)


def test_the_claim_of_a_killed_beat_is_waited_for_until_it_lapses(amqp_url, project, monkeypatch):
    app = project.app(amqp_url)
    with closing(app.broker.beat_store("app")) as store:
        leave_a_claim(amqp_url, store)
        assert store.commit(b"early", []) is None
        monkeypatch.setattr(beat_store, "_CLAIM_SECONDS", 0)
        assert not store.load().is_claimed
        assert store.commit(b"state", []) == {}


@pytest.mark.parametrize("has_lapsed", [True, False])
def test_an_unavailable_queue_neither_renews_a_claim_nor_ends_it(
    amqp_url, project, monkeypatch, has_lapsed
):
    app = project.app(amqp_url)
    sends = plan_workflow(app, app.tasks["echo"].s(1).set(queue="locked").__json__()).plan.sends
    with (
        closing(app.broker.beat_store("app")) as store,
        pika.BlockingConnection(pika.URLParameters(amqp_url)) as owner,
    ):
        owner.channel().queue_declare("locked", exclusive=True)
        leave_a_claim(amqp_url, store)
        with monkeypatch.context() as patch:
            patch.setattr(beat_store, "_CLAIM_SECONDS", 0 if has_lapsed else HOUR)
            with pytest.raises(QueueUnavailable):
                store.declare(sends)
        assert store.commit(b"state", []) == ({} if has_lapsed else None)


def test_downtime_is_made_up_for_once_and_a_restart_repeats_nothing(broker_url, project):
    entries = {
        "missed": entry(HOUR),
        "dropped": entry(HOUR, catch_up=False),
        "refused": entry(HOUR, options={"exchange": "unbound", "routing_key": "nowhere"}),
        "early": entry(HOUR),
        "witness": entry(0.1, options={"queue": "other"}),
    }
    app, now = project.app(broker_url, beat_schedule=entries), int(time.time())
    old = now - 5.5 * HOUR
    store_last_ticks(app, missed=old, dropped=old, refused=old, early=now - HOUR / 2)
    logs = []
    for _ in range(2):
        beat = start_beat(project, app)
        beat.wait_for_log("Beat sent witness")
        assert beat.stop() == 0
        logs.append(beat.log)
    assert app.broker.purge("celery") == 1
    assert "ticks of missed while none ran: one run makes up" in logs[0]
    assert "ticks of dropped while none ran: catch_up is off" in logs[0]
    assert "could not send refused" in logs[0]

    status, output = project.run(OURS, "-A", app.main, "beat", "--list", "--json")
    runs = {row["name"]: datetime.fromisoformat(row["next_run"]) for row in json.loads(output)}
    assert (status, next(iter(runs))) == (0, "witness")
    assert {runs[name].timestamp() for name in ("missed", "dropped", "early")} == {now + HOUR / 2}
    have_run = {row["name"] for row in json.loads(output) if row["last_run"]}
    assert ({"missed", "witness"} <= have_run, "dropped" in have_run) == (True, False)


def test_beat_outlasts_a_broker_restart(durable_server, durable_url, project):
    app = project.app(durable_url, beat_schedule={"often": entry(0.2), "hourly": entry(HOUR)})
    beat = start_beat(project, app)
    beat.wait_for_log("Beat sent often")
    before = last_tick(app, "hourly")
    app.close()
    durable_server.stop()
    beat.wait_for_log("Trying again")
    sent = beat.log.count("Beat sent often")
    durable_server.resume()
    beat.wait_for_log("Beat sent often", sent + 1)
    assert beat.stop() == 0
    assert last_tick(app, "hourly") == before


def test_only_a_chord_waits_for_the_backend(redis_url, proxy_to, project):
    source = """
        echo = app.tasks["echo"]
        app.add_periodic_task(0.2, chord([echo.s(1)], echo.s()), name="sum")
    """
    backend = proxy_to(redis_url)
    backend.refuse()
    app = project.app(redis_url, backend.url, source, beat_schedule={"often": entry(0.2)})
    beat = start_beat(project, app)
    beat.wait_for_log("Trying again to send sum")
    wait_for_ticks(beat, "often")
    backend.restore()
    wait_for_ticks(beat, "sum")


@pytest.mark.parametrize("command", [["beat"], ["worker", "--beat"]], ids=" ".join)
def test_a_bad_entry_stops_the_start(redis_url, project, command):
    app = project.app(redis_url, beat_schedule={"nightly": entry("61 * * * *")})
    status, output = project.run(OURS, "-A", app.main, *command)
    assert status != 0
    assert "periodic task 'nightly': bad cron expression" in output
    assert "Traceback" not in output
