"""Beat on real brokers. No worker runs in most of these, so the queue holds each tick sent."""

import json
import time
from contextlib import closing
from datetime import datetime

import pytest
import redis

from celery_wire.client.publishing import plan_workflow
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.safety.beat_state import EntryState, read_beat_state, write_beat_state
from tests.support.project import OURS
from tests.support.waiting import wait_until

HOUR = 3600


def entry(schedule, **more):
    return {"task": "record", "args": ["tick"], "schedule": schedule, **more}


def start_beat(project, app):
    return project.start(OURS, "-A", app.main, "beat", "-l", "info")


def store_state(app, **entries):
    with closing(app.broker.beat_lock(app.main)) as lock:
        assert lock.hold()[0]
        lock.commit(write_beat_state(entries), [])


def stored_state(app):
    return read_beat_state(app.broker.beat_lock(app.main).peek())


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


def test_two_beats_send_each_tick_once_through_a_takeover(broker_url, project):
    app = project.app(broker_url, beat_schedule={"often": entry(0.25)})
    first_state = EntryState("every 0.25 s", time.time())
    store_state(app, often=first_state)
    leader = start_beat(project, app)
    leader.wait_for_log("Beat leads")
    standby = start_beat(project, app)
    standby.wait_for_log("Beat stands by")
    leader.wait_for_log("Beat sent", leader.log.count("Beat sent") + 2)
    assert "Beat sent" not in standby.log
    leader.kill()
    if broker_url.startswith("redis"):
        with redis.from_url(broker_url) as client:
            # The lock would expire by itself, only later.
            assert 0 < client.ttl(f"celery-wire.beat.lead.{app.main}") < 25
            client.delete(f"celery-wire.beat.lead.{app.main}")
    standby.wait_for_log("Beat sent", 2)
    assert standby.stop() == 0
    ticks = round((stored_state(app)["often"].last - first_state.last) / 0.25)
    logged = (leader.log + standby.log).count("Beat sent")
    # The leader may have been killed between a tick and its line in the log.
    assert logged <= app.broker.purge("celery") <= min(logged + 1, ticks)


def test_a_beat_that_has_lost_the_lock_cannot_send(redis_url, project):
    app = project.app(redis_url)
    sends = plan_workflow(app, app.tasks["echo"].s(1).__json__()).plan.sends
    old, new = app.broker.beat_lock("app"), app.broker.beat_lock("app")
    assert (old.hold(), new.hold()) == ((True, False), (False, False))
    with redis.from_url(redis_url) as client:
        client.delete("celery-wire.beat.lead.app")
    assert new.hold() == (True, False)
    with pytest.raises(BrokerUnavailable, match="another beat"):
        old.commit(b"state", sends)
    assert (new.load(), app.broker.purge("celery")) == (None, 0)


def test_downtime_is_made_up_for_once_and_a_restart_repeats_nothing(broker_url, project):
    entries = {
        "missed": entry(HOUR),
        "dropped": entry(HOUR, catch_up=False),
        "refused": entry(HOUR, options={"exchange": "unbound", "routing_key": "nowhere"}),
        "early": entry(HOUR),
        "witness": entry(0.1, options={"queue": "other"}),
    }
    app, now = project.app(broker_url, beat_schedule=entries), int(time.time())
    old, recent = (
        EntryState("every 3600 s", now - 5.5 * HOUR),
        EntryState("every 3600 s", now - HOUR / 2),
    )
    store_state(app, missed=old, dropped=old, refused=old, early=recent)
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


def test_beat_outlasts_a_broker_restart(durable_server, durable_url, project):
    app = project.app(durable_url, beat_schedule={"often": entry(0.2), "hourly": entry(HOUR)})
    beat = start_beat(project, app)
    beat.wait_for_log("Beat sent often")
    before = wait_until(lambda: stored_state(app).get("hourly"))
    app.close()
    durable_server.stop()
    beat.wait_for_log("Trying again")
    sent = beat.log.count("Beat sent often")
    durable_server.resume()
    beat.wait_for_log("Beat sent often", sent + 1)
    assert beat.stop() == 0
    assert stored_state(app)["hourly"] == before


@pytest.mark.parametrize("command", [["beat"], ["worker", "--beat"]], ids=" ".join)
def test_a_bad_entry_stops_the_start(redis_url, project, command):
    app = project.app(redis_url, beat_schedule={"nightly": entry("61 * * * *")})
    status, output = project.run(OURS, "-A", app.main, *command)
    assert status != 0
    assert "periodic task 'nightly': bad cron expression" in output
    assert "Traceback" not in output
