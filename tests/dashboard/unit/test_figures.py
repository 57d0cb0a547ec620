"""From events to the charts' points, and from values to text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from celery_wire.admin.workers import Answers
from celery_wire.dashboard.activity import Activity
from celery_wire.dashboard.history import History, Reading
from celery_wire.dashboard.rendering import duration, number
from celery_wire.dashboard.snapshot import worker_rows
from tests.support.messages import NOW, at

KNOWN = Reading(7, 2, 1.5, knows_starts=True, knows_failures=True)


def event(kind, second, **fields):
    times = {"timestamp": NOW + second, "local_received": NOW + second}
    return {"type": kind, "hostname": "w", "pid": 1, **times, **fields}


def heartbeat(second, **fields):
    return event("worker-heartbeat", second, **fields)


def watch(events, seconds=10, reading=KNOWN):
    history = History()
    activity = Activity(history)
    for each in events:
        activity.add(each)
    history.record(NOW - 1, NOW + seconds, reading)
    return activity, history.points(NOW + seconds + 3, 300)


def test_a_steady_rate_is_a_flat_line():
    beats = [heartbeat(s, processed=1000 + 10 * s, failed=s) for s in range(0, 22, 2)]
    _, points = watch(beats, 20)
    assert [(p.started, p.failed, p.ready, p.oldest) for p in points] == [(10, 60, 7, 1.5)] * 4


@pytest.mark.parametrize(
    ("counts", "started"),
    [
        pytest.param([(1, 500)], 0, id="what came before the dashboard"),
        pytest.param([(1, 500), (1, 510), (1, 5)], 15, id="a restart with the same pid"),
        pytest.param([(1, 500), (2, 9), (1, 505), (2, 14)], 10, id="two workers of one name"),
    ],
)
def test_only_growth_is_counted(counts, started):
    _, points = watch(heartbeat(s, pid=pid, processed=n) for s, (pid, n) in enumerate(counts))
    assert sum(point.started * 5 for point in points) == started


def test_what_is_not_known_leaves_a_gap():
    history = History()
    history.record(NOW - 1, NOW + 4, Reading(3, 0, None, knows_starts=True, knows_failures=False))
    history.record(NOW + 9, NOW + 14, KNOWN)
    points = history.points(NOW + 18, 300)
    assert [(p.ready, p.failed, p.oldest) for p in points] == [
        (3, None, None),
        (None, None, None),
        (7, 0, 1.5),
    ]


def test_an_hour_is_kept_in_few_points():
    history = History()
    history.record(NOW - 7200, NOW, KNOWN)
    points = history.points(NOW, 3600)
    assert (len(points), points[0].time) == (180, NOW - 3600)


@pytest.mark.parametrize(
    ("before", "wait"),
    [
        ([event("task-sent", 0), event("task-received", 3)], 4),
        ([event("task-received", 3)], 1),
        ([event("task-received", 0, eta=at(2))], 2),
        ([event("task-sent", -9), event("task-retried", 0), event("task-received", 1)], 3),
        ([], None),
    ],
)
def test_the_wait_on_celerys_worker(before, wait):
    _, points = watch(each | {"uuid": "t"} for each in [*before, event("task-started", 4)])
    assert points[0].longest_wait == wait


@pytest.mark.parametrize(
    ("fields", "listed"), [({}, 1), ({"failed": 0}, 0)], ids=["theirs", "ours"]
)
def test_a_failure_counts_once(fields, listed):
    after = dict.fromkeys(fields, 1)
    failed = event("task-failed", 1, uuid="t", exception="KeyError('a')")
    activity, points = watch([heartbeat(0, **fields), failed, heartbeat(2, **after)])
    assert points[0].failed == 60 / 5
    assert [row.exception for row in activity.failures()] == ["KeyError"] * listed


FIELDS = "hostname pid uuid timestamp processed failed longest_wait loadavg eta name exception freq"
ODD_VALUES = st.sampled_from([None, True, -1, 1e300, 10**400, float("nan"), "", "x", [], [[]], {}])
KINDS = "worker-heartbeat worker-odd task-sent task-received task-started task-failed"


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(KINDS.split()),
            st.dictionaries(st.sampled_from(FIELDS.split()), ODD_VALUES, max_size=4),
        ),
        max_size=4,
    )
)
def test_no_event_breaks_it(events):
    activity, points = watch(event(kind, 1, uuid="t") | fields for kind, fields in events)
    assert all(point.started >= 0 and point.failed >= 0 for point in points)
    assert len(worker_rows(Answers([], True), activity, NOW)) <= len(events)


@pytest.mark.parametrize(
    ("value", "as_number", "as_duration"),
    [
        (None, "unknown", "unknown"),
        (0, "0", "0 s"),
        (0.033, "0.03", "33 ms"),
        (90.25, "90.2", "90 s"),
        (1_000_000, "1,000,000", "12 d"),
    ],
)
def test_figures_as_text(value, as_number, as_duration):
    assert (number(value), duration(value)) == (as_number, as_duration)
