"""When each periodic task was last sent and is next sent, from the state on the broker."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime, tzinfo

from celery_wire.beat.base import NextRun
from celery_wire.beat.identity import beat_name, entry_id
from celery_wire.client.app import App
from celery_wire.client.periodic import periodic_entries
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol import schedules
from celery_wire.protocol.safety import beat_state
from celery_wire.protocol.text import printable

logger = logging.getLogger(__name__)


def peek_state(app: App) -> beat_state.BeatState:
    """Empty if the broker cannot be reached."""
    if not app.conf.broker_url:
        return {}
    try:
        stored = app.broker.beat_store(beat_name(app)).peek()
    except BrokerUnavailable as error:
        logger.warning("Counting from now, as earlier runs are unknown: %s", printable(str(error)))
        return {}
    state = beat_state.read_beat_state(stored.state)
    return beat_state.with_version_1(state, stored.version_1, time.time())


def last_run(
    state: beat_state.BeatState, entry: beat_state.EntryId, zone: tzinfo
) -> datetime | None:
    """A run from before a change to either its call or its schedule counts too."""
    named = state.get(entry.name, ())
    sent = [r.sent for r in named if r.call == entry.call or r.schedule == entry.schedule]
    return datetime.fromtimestamp(max(sent), zone) if any(sent) else None


def next_runs(app: App) -> Iterator[NextRun]:
    state, now = peek_state(app), time.time()
    for entry in periodic_entries(app):
        key = entry_id(app, entry)
        schedule, reached = entry.schedule, beat_state.entry_state(state, key)
        decision = schedules.advance(schedule, reached, entry.catch_up, now)
        moment = now if decision.send else schedule.next_after(decision.state.last)
        zone = (
            schedule.zone
            if isinstance(schedule, schedules.Cron)
            else schedules.read_zone(app.conf.timezone)
        )
        when, last = datetime.fromtimestamp(moment, zone), last_run(state, key, zone)
        yield NextRun(entry.name, entry.signature.task, str(schedule), when, last)
