"""Beats, and their state on a broker."""

import json
import time
from contextlib import closing

import redis

from celery_wire.beat.identity import entry_id
from celery_wire.client.periodic import periodic_entries
from celery_wire.protocol.safety.beat_state import (
    entry_state,
    read_beat_state,
    with_entry,
    write_beat_state,
)
from tests.support.project import OURS

# Source for a Celery app, with which the lock lapses sooner.
SHORT_LOCK = """
        import sys

        if sys.argv[0].endswith("celery-wire"):
            from celery_wire.beat import lock, upgrade
            from celery_wire.compat.celery.beat import redbeat

            lock.LAPSE_SECONDS = redbeat.LAPSE_SECONDS = 2.5
            lock._VALID_SECONDS, lock._RENEWAL_SECONDS, upgrade._LOCK_FREE_SECONDS = 2, 0.5, 0
"""


def entry(schedule, **more):
    return {"task": "record", "args": ["tick"], "schedule": schedule, **more}


def start_beat(project, app, module=None):
    return project.start(OURS, "-A", module or app.main, "beat", "-l", "info")


def wait_for_ticks(beat, name, count=2):
    """Until it has sent this many more."""
    beat.wait_for_log(f"Beat sent {name}", beat.log.count(f"Beat sent {name}") + count)


def wait_for_sent(beat, name, count=1):
    """The same, in the words of a Celery scheduler."""
    text = f"Sending due task {name}"
    beat.wait_for_log(text, beat.log.count(text) + count)


def leave_version_1(redis_url, name, entries):
    with redis.from_url(redis_url) as client:
        client.set(f"celery-wire.beat.state.{name}", json.dumps({"version": 1, "entries": entries}))


def store_last_ticks(app, **lasts):
    ids = _ids(app)
    state = {
        name: with_entry({}, ids[name], last, False, time.time()) for name, last in lasts.items()
    }
    with closing(app.broker.beat_store(app.main)) as store:
        store.load()
        assert store.commit(write_beat_state(state), []) == {}


def last_tick(app, name):
    state = read_beat_state(app.broker.beat_store(app.main).peek().state)
    return entry_state(state, _ids(app)[name]).last


def _ids(app):
    return {each.name: entry_id(app, each) for each in periodic_entries(app)}
