"""How a Celery app's entries are identified, and how their last runs are shared."""

from datetime import UTC, datetime

import pytest
from celery import Celery, beat, schedules
from celery.app.defaults import DEFAULTS

from celery_wire.compat.celery.beat import SETTINGS
from celery_wire.compat.celery.beat.identity import entry_id, schedule_text
from celery_wire.compat.celery.beat.last_runs import LastRuns
from celery_wire.protocol.safety.beat_state import entry_state, with_entry


def scheduler_with(settings=(), **fields):
    app = Celery(set_as_current=False)
    app.conf.update(settings, result_expires=None)
    app.conf.beat_schedule = {"tick": {"task": "job", "schedule": 60} | fields}
    return beat.Scheduler(app)


def id_in(scheduler):
    return entry_id(scheduler.app, scheduler.schedule["tick"])


def test_every_setting_of_beat_is_listed():
    assert {name for name in DEFAULTS if name.startswith("beat_")} <= SETTINGS.keys()


@pytest.mark.parametrize(
    ("schedule", "text"),
    [
        (schedules.schedule(90), "every 90 s"),
        (schedules.crontab(30, 7, "mon"), "30 7 * * 1 (Asia/Tokyo)"),
        (schedules.crontab("*/20"), "0,20,40 * * * * (Asia/Tokyo)"),
        (schedules.crontab(0, 0, "sun", 1), "0 0 1 * * on weekdays [0] (Asia/Tokyo)"),
    ],
)
def test_a_schedule_has_the_text_that_the_first_release_stored(schedule, text):
    assert schedule_text(schedule, "Asia/Tokyo") == text


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ({"options": {"expires": 5}}, True),
        ({"options": {"queue": "celery"}}, True),
        ({"options": {"queue": "mail"}}, False),
        ({"settings": {"task_routes": {"job": "mail"}}}, False),
        ({"settings": {"task_default_queue": "mail"}}, False),
        ({"args": [1]}, False),
        ({"relative": True}, False),
    ],
)
def test_which_entries_are_the_same(other, is_same):
    assert (id_in(scheduler_with()) == id_in(scheduler_with(**other))) == is_same


def test_an_argument_has_the_same_digest_at_any_address():
    first, second = (scheduler_with(args=[beat.BeatLazyFunc(int)]) for _ in range(2))
    assert id_in(first) == id_in(second)


@pytest.mark.parametrize(
    ("own", "runs", "stored", "last"),
    [(200, 0, None, 200), (200, 0, 100, 100), (200, 1, 100, 200), (200, 1, 300, 300)],
)
def test_an_entry_counts_from_its_latest_run_by_any_beat(own, runs, stored, last):
    scheduler = scheduler_with(last_run_at=datetime.fromtimestamp(own, UTC), total_run_count=runs)
    key = id_in(scheduler)
    state = {"tick": with_entry({}, key, stored, False, 0)} if stored else {}
    merged = LastRuns(scheduler.app, scheduler).merge(state)
    assert entry_state(merged, key).last == last
    assert scheduler.schedule["tick"].last_run_at.timestamp() == last
