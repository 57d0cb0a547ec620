from datetime import datetime, timedelta

import pytest

from celery_wire import App, crontab
from celery_wire.client.periodic import periodic_entries
from celery_wire.errors import ConfigurationError, DecodeError
from celery_wire.protocol.safety.beat_state import EntryState, read_beat_state
from celery_wire.protocol.schedules import advance, read_schedule


def moment(text):
    return datetime.fromisoformat(text).timestamp()


# A zone, a time of day in the hour that changes, and its runs on three days around the change.
CHANGES = [
    ("Europe/Berlin", "30 2", "2026-03-28T02:30+01 2026-03-29T03:00+02 2026-03-30T02:30+02"),
    ("Europe/Berlin", "30 2", "2026-10-24T02:30+02 2026-10-25T02:30+02 2026-10-26T02:30+01"),
    ("America/New_York", "0 2", "2026-03-07T02:00-05 2026-03-08T03:00-04 2026-03-09T02:00-04"),
    ("America/New_York", "59 1", "2026-10-31T01:59-04 2026-11-01T01:59-04 2026-11-02T01:59-05"),
    ("America/Santiago", "0 0", "2026-09-05T00:00-04 2026-09-06T01:00-03 2026-09-07T00:00-03"),
    ("America/Santiago", "30 23", "2026-04-03T23:30-03 2026-04-04T23:30-03 2026-04-05T23:30-04"),
    (
        "Australia/Lord_Howe",
        "15 2",
        "2026-10-03T02:15+10:30 2026-10-04T02:30+11 2026-10-05T02:15+11",
    ),
    (
        "Australia/Lord_Howe",
        "45 1",
        "2026-04-04T01:45+11 2026-04-05T01:45+11 2026-04-06T01:45+10:30",
    ),
]


@pytest.mark.parametrize("second", ["", "20"])
@pytest.mark.parametrize(("zone", "time", "runs"), CHANGES)
def test_a_daily_job_runs_once_when_clocks_change(zone, time, runs, second):
    schedule = read_schedule(f"{second} {time} * * *", zone)
    before, during, after = (moment(run) + int(second or 0) for run in runs.split())
    assert (schedule.next_after(before), schedule.next_after(during)) == (during, after)
    for minutes in range(-120, 121, 5):
        start = during + minutes * 60 - 1
        assert schedule.next_after(start) == (during if start < during else after)
        for last, is_due in ((before, start >= during), (during, False)):
            assert advance(schedule, EntryState(str(schedule), last), True, start).send == is_due


@pytest.mark.parametrize("start", ["2026-03-29T00:00+01", "2026-10-25T00:00+02"])
@pytest.mark.parametrize(("expression", "step"), [("*/30 * * * *", 1800), ("*/20 * * * * *", 20)])
def test_a_frequent_job_keeps_its_pace_when_clocks_change(start, expression, step):
    schedule = read_schedule(expression, "Europe/Berlin")
    for tick in range(int(moment(start)), int(moment(start)) + 5 * 3600, step):
        assert schedule.next_after(tick) == tick + step


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("0 8 13 * fri", "2026-01-02T08:00Z"),
        (crontab(0, 8, day_of_week="fri", day_of_month=13), "2026-02-13T08:00Z"),
        (crontab("0 10 * * *", timezone="Asia/Tokyo"), "2026-01-01T01:00Z"),
        (timedelta(days=30), "2026-01-31T00:00Z"),
    ],
)
def test_the_next_run(given, expected):
    assert read_schedule(given, "UTC").next_after(moment("2026-01-01T00:00Z")) == moment(expected)


@pytest.mark.parametrize("given", [3600, "0 * * * *"])
@pytest.mark.parametrize(
    ("now", "catch_up", "send", "skipped"),
    [
        (3599, True, False, False),
        (3600, True, True, False),
        (3629, False, True, False),
        (3631, False, False, True),
        (36100, True, True, True),
        (36100, False, False, True),
        (36010, False, True, True),
    ],
)
def test_what_is_sent_after_a_pause(given, now, catch_up, send, skipped):
    schedule = read_schedule(given, "UTC")
    decision = advance(schedule, EntryState(str(schedule), 0), catch_up, now)
    assert (decision.send, decision.skipped) == (send, skipped)
    assert schedule.next_after(decision.state.last) == (now // 3600 + 1) * 3600


def test_a_changed_schedule_starts_afresh():
    old, new = (read_schedule(seconds, "UTC") for seconds in (2_592_000, 2_592_001))
    decision = advance(new, EntryState(str(old), 0), True, 10**8)
    assert (decision.send, decision.state) == (False, EntryState("every 2592001 s", 10**8))


def test_state_of_a_later_version_is_not_misread():
    with pytest.raises(DecodeError, match="version"):
        read_beat_state(b'{"version": 3, "entries": {}}')


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"schedule": "61 * * * *"}, "bad cron expression"),
        ({"schedule": "61 0 0 * * *"}, "bad cron expression"),
        ({"schedule": "0 0 30 2 *"}, "bad cron expression"),
        ({"schedule": "daily"}, "five fields"),
        ({"schedule": 0}, "a schedule is"),
        ({"schedule": crontab(timezone="Mars/Olympus")}, "unknown time zone"),
        ({"schedule": crontab("0 8 * * *", day_of_week="mon")}, "not both"),
        ({"args": [1, 2]}, "too many"),
        ({"args": "x"}, "args must be a list"),
        ({"args": [object()]}, "arguments"),
        ({"options": {"priority": -1}}, "priority"),
        ({"options": {"eta": "soon"}}, "soon"),
        ({"arguments": []}, "arguments"),
        ({"task": None}, "`task`"),
    ],
)
def test_a_bad_entry_is_refused_by_name(fields, cause):
    app = App(beat_schedule={"mine": {"task": "one", "schedule": 1, "args": [1]} | fields})
    app.task(name="one")(lambda value: value)
    with pytest.raises(ConfigurationError, match=f"periodic task 'mine': .*{cause}"):
        periodic_entries(app)
