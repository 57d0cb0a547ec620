import pytest

from celery_wire.worker.core.prefetch import Level, Prefetch

MINIMAL, DEFAULT, BATCH = Level
PROCESSES = 2


def at_level(level):
    prefetch = Prefetch(None)
    if level is BATCH:
        feed(prefetch, [0] * 16)
    elif level is MINIMAL:
        prefetch.shrink(1, PROCESSES, has_peers=True)
    assert prefetch.level is level
    return prefetch


def feed(prefetch, run_times, now=0, round_trip=0):
    for seconds in run_times:
        prefetch.record(seconds)
    prefetch.review(PROCESSES, round_trip, now)


@pytest.mark.parametrize(
    ("before", "run_times", "now", "after"),
    [
        (DEFAULT, [0.001] * 15, 0, DEFAULT),
        (DEFAULT, [0.001] * 16, 0, BATCH),
        (DEFAULT, [0.003] * 16, 0, DEFAULT),
        (DEFAULT, [0] * 15 + [1], 0, DEFAULT),
        (BATCH, [], 0.4, BATCH),
        (BATCH, [], 0.6, DEFAULT),
        (BATCH, [0.01] * 16, 0.6, DEFAULT),
        (BATCH, [0.001] * 16, 0.6, BATCH),
        (MINIMAL, [], 100, MINIMAL),
        (MINIMAL, [0.2] * 16, 0, MINIMAL),
        (MINIMAL, [0.05] * 16, 0, DEFAULT),
        (MINIMAL, [0.001] * 16, 0, BATCH),
    ],
)
def test_the_level_follows_the_pace(before, run_times, now, after):
    prefetch = at_level(before)
    feed(prefetch, run_times, now)
    assert prefetch.level is after


@pytest.mark.parametrize(
    ("level", "slots", "is_shared", "coroutines", "messages"),
    [
        (MINIMAL, 2, False, 0, 2),
        (DEFAULT, 2, False, 0, 8),
        (BATCH, 2, False, 0, 512),
        (DEFAULT, 10, True, 0, 40),
        (BATCH, 1000, True, 0, 1128),
        (DEFAULT, 2, False, 5, 18),
    ],
)
def test_prefetch(level, slots, is_shared, coroutines, messages):
    assert at_level(level).messages(slots, is_shared, coroutines) == messages


@pytest.mark.parametrize(
    ("before", "waiting", "has_peers", "restores", "after"),
    [
        (DEFAULT, 1, True, True, MINIMAL),
        (BATCH, 100, True, True, MINIMAL),
        (BATCH, 100, False, True, DEFAULT),
        (BATCH, 8, False, False, DEFAULT),
        # RabbitMQ sends this many to a worker of three queues, and would send them again.
        (DEFAULT, 22, False, False, DEFAULT),
    ],
)
def test_tasks_that_have_waited_too_long(before, waiting, has_peers, restores, after):
    prefetch = at_level(before)
    assert prefetch.shrink(waiting, PROCESSES, has_peers) is restores
    assert prefetch.level is after
    assert not prefetch.shrink(waiting, PROCESSES, has_peers=False)


@pytest.mark.parametrize(
    ("level", "waiting", "can_shrink"),
    [(DEFAULT, 1, True), (MINIMAL, 2, False), (MINIMAL, 3, True)],
)
def test_a_worker_at_the_minimal_level_keeps_only_what_it_asked_for(level, waiting, can_shrink):
    assert at_level(level).can_shrink(waiting, asked_for=2) is can_shrink


def test_a_fixed_multiplier_never_changes():
    prefetch = Prefetch(3)
    feed(prefetch, [0] * 100)
    assert prefetch.messages(1000, True, 0) == 3000
    assert not prefetch.can_shrink(10_000, 3000)


def test_large_messages_do_not_count_as_quick():
    prefetch = Prefetch(None)
    for _ in range(100):
        prefetch.record(0, size=10**6)
    prefetch.review(1, 0, 0)
    assert prefetch.level is Level.DEFAULT


@pytest.mark.parametrize(
    ("seconds", "round_trip", "multiplier"),
    [(0.005, 0.0001, 4), (0.005, 0.002, 4), (0.005, 0.02, 32), (0.2, 0.02, 4), (0.003, 1, 128)],
)
def test_a_distant_broker_raises_the_prefetch_of_short_tasks(seconds, round_trip, multiplier):
    prefetch = Prefetch(None)
    feed(prefetch, [seconds] * 16, round_trip=round_trip)
    assert prefetch.messages(PROCESSES, False, 0) == multiplier * PROCESSES
    feed(prefetch, [10] * 16, round_trip=round_trip)
    assert prefetch.messages(PROCESSES, False, 0) == 4 * PROCESSES


def test_a_backlog_of_quick_redeliveries_is_claimed_in_larger_numbers():
    prefetch, held = Prefetch(None), []
    for redelivered in ([True] * 16, [True, False] * 8, [False] * 16, [True, False] * 8):
        for each in redelivered:
            prefetch.record(0, redelivered=each)
        prefetch.review(PROCESSES, 0, 0)
        held.append(prefetch.messages(PROCESSES, is_shared=False, coroutines=0))
    assert held == [1024, 1024, 512, 512]
