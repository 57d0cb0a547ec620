"""Which beat sends which tick, with the broker's state in a variable and time in steps."""

import pytest

from celery_wire import App
from celery_wire.beat.identity import entry_id
from celery_wire.beat.progress import Progress
from celery_wire.client.periodic import periodic_entries
from celery_wire.protocol.safety.beat_state import (
    RECORD_LIFETIME,
    EntryId,
    entry_state,
    read_beat_state,
    with_version_1,
)
from celery_wire.protocol.schedules import advance

START, HOUR = 1_800_000_000, 3600
ENTRY = {"task": "job", "args": [1], "kwargs": {"a": 1, "b": 2}, "schedule": HOUR}


def entries_of(name="tick", settings=None, **changes):
    app = App(beat_schedule={name: ENTRY | changes}, **settings or {})
    return [(entry_id(app, each), each) for each in periodic_entries(app)]


class Broker:
    def __init__(self):
        self.stored = None

    def run(self, first, last, *apps):
        """Start a beat for each app. Returns the minutes at which each has sent a tick."""
        beats = [(Progress(entries), []) for entries in apps]
        for minute in range(first, last):
            for now in (START + minute * 60, START + minute * 60 + 2):
                for progress, sent in beats:
                    sent += [minute] * self._work(progress, now)
        return [sent for _, sent in beats]

    def _work(self, progress, now):
        progress.loaded(self.stored, by_another=True)
        if progress.next_time > now:
            return 0
        decisions = {
            each.name: advance(each.schedule, progress.states[each.name], each.catch_up, now)
            for each in progress.due(now)
        }
        self.stored = progress.state_after(decisions, now)
        progress.committed(self.stored, list(decisions), now)
        return sum(decision.send for decision in decisions.values())


@pytest.mark.parametrize(
    "same",
    [
        {},
        {"args": (1,), "kwargs": {"b": 2, "a": 1}},
        {"options": {"queue": "celery", "expires": 60, "priority": 3}},
    ],
)
def test_an_entry_that_two_beats_have_is_sent_once(same):
    assert Broker().run(0, 150, entries_of(), entries_of(**same)) == [[60, 120], []]


@pytest.mark.parametrize(
    "other",
    [
        {"name": "other"},
        {"task": "other"},
        {"args": [2]},
        {"kwargs": {"a": 1}},
        {"options": {"queue": "other"}},
        {"options": {"headers": {"tenant": 2}}},
        {"settings": {"task_default_queue": "other"}},
        {"settings": {"task_routes": {"job": {"queue": "other"}}}},
    ],
    ids=str,
)
def test_entries_that_differ_are_both_sent(other):
    assert Broker().run(0, 150, entries_of(), entries_of(**other)) == [[60, 120], [60, 120]]


def test_an_entry_whose_arguments_change_keeps_its_rhythm():
    broker = Broker()
    assert broker.run(0, 90, entries_of()) == [[60]]
    assert broker.run(90, 190, entries_of(args=[2])) == [[120, 180]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_tick_that_an_old_and_a_new_schedule_share_is_sent_once(order):
    old, new = entries_of(schedule="0,20 * * * *"), entries_of(schedule="0,30 * * * *")
    broker = Broker()
    assert broker.run(1, 50, old) == [[20]]
    first, second = broker.run(50, 125, *[old, new][::order])
    assert sorted(first + second) == [60, 80, 90, 120]
    assert broker.run(125, 190, new) == [[150, 180]]


def test_a_changed_interval_counts_from_the_change():
    broker = Broker()
    broker.run(0, 90, entries_of())
    assert broker.run(90, 140, entries_of(schedule=1200)) == [[110, 130]]


def test_only_the_records_of_entries_that_nobody_has_are_dropped():
    broker, yearly = Broker(), entries_of("yearly", schedule=365 * 24 * HOUR)
    broker.run(0, 1, entries_of("gone"), entries_of(args=["gone"]), entries_of(), yearly)
    limit = RECORD_LIFETIME // 60
    broker.run(limit - 1, limit, yearly)
    assert read_beat_state(broker.stored).keys() == {"gone", "tick", "yearly"}
    # However long its beat was down, an entry that is still there makes up for that.
    assert broker.run(limit + 1, limit + 2, entries_of(), yearly) == [[limit + 1], []]
    state = read_beat_state(broker.stored)
    assert {name: len(records) for name, records in state.items()} == {"tick": 1, "yearly": 1}
    assert state["yearly"][0].last == START


@pytest.mark.parametrize(("old_last", "expected"), [(START - 5, START), (START + 5, START + 5)])
def test_version_1_never_sets_an_entry_back(old_last, expected):
    broker, [(key, _)] = Broker(), entries_of()
    broker.run(0, 1, entries_of())
    old = b'{"schedule": "every 3600 s", "last": %d}' % old_last
    stored = b'{"version": 1, "entries": {"tick": %s, "other": %s}}' % (old, old)
    state = with_version_1(read_beat_state(broker.stored), stored, START)
    assert entry_state(state, key).last == expected
    assert entry_state(state, EntryId("other", "any", key.schedule)).last == old_last
    assert entry_state(state, EntryId("other", "any", "every 60 s")) is None
