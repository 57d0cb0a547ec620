"""Beats, and their state on a broker."""

import time
from contextlib import closing

from celery_wire.beat.identity import entry_id
from celery_wire.client.periodic import periodic_entries
from celery_wire.protocol.safety.beat_state import (
    entry_state,
    read_beat_state,
    with_entry,
    write_beat_state,
)
from tests.support.project import OURS


def entry(schedule, **more):
    return {"task": "record", "args": ["tick"], "schedule": schedule, **more}


def start_beat(project, app, module=None):
    return project.start(OURS, "-A", module or app.main, "beat", "-l", "info")


def wait_for_ticks(beat, name, count=2):
    """Until it has sent this many more."""
    beat.wait_for_log(f"Beat sent {name}", beat.log.count(f"Beat sent {name}") + count)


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
