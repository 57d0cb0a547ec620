import pytest

from celery_wire.worker.core.prefetch import Level, Prefetch

FASTING, USUAL, GREEDY = Level
PROCESSES = 2


def at_level(level):
    appetite = Prefetch(None)
    if level is GREEDY:
        feed(appetite, [0] * 16)
    elif level is FASTING:
        appetite.overfed(1, PROCESSES, has_peers=True)
    assert appetite.level is level
    return appetite


def feed(appetite, run_times, now=0):
    for seconds in run_times:
        appetite.settled(seconds)
    appetite.review(PROCESSES, now)


@pytest.mark.parametrize(
    ("before", "run_times", "now", "after"),
    [
        (USUAL, [0.001] * 15, 0, USUAL),
        (USUAL, [0.001] * 16, 0, GREEDY),
        (USUAL, [0.003] * 16, 0, USUAL),
        (USUAL, [0] * 15 + [1], 0, USUAL),
        (GREEDY, [], 0.4, GREEDY),
        (GREEDY, [], 0.6, USUAL),
        (GREEDY, [0.01] * 16, 0.6, USUAL),
        (GREEDY, [0.001] * 16, 0.6, GREEDY),
        (FASTING, [], 100, FASTING),
        (FASTING, [0.2] * 16, 0, FASTING),
        (FASTING, [0.05] * 16, 0, USUAL),
        (FASTING, [0.001] * 16, 0, GREEDY),
    ],
)
def test_the_level_follows_the_pace(before, run_times, now, after):
    appetite = at_level(before)
    feed(appetite, run_times, now)
    assert appetite.level is after


@pytest.mark.parametrize(
    ("level", "slots", "is_shared", "coroutines", "prefetch"),
    [
        (FASTING, 2, False, 0, 2),
        (USUAL, 2, False, 0, 8),
        (GREEDY, 2, False, 0, 256),
        (USUAL, 10, True, 0, 40),
        (GREEDY, 1000, True, 0, 1128),
        (USUAL, 2, False, 5, 18),
    ],
)
def test_prefetch(level, slots, is_shared, coroutines, prefetch):
    assert at_level(level).prefetch(slots, is_shared, coroutines) == prefetch


@pytest.mark.parametrize(
    ("before", "waiting", "has_peers", "hands_back", "after"),
    [
        (USUAL, 1, True, True, FASTING),
        (GREEDY, 100, True, True, FASTING),
        (GREEDY, 100, False, True, USUAL),
        (GREEDY, 8, False, False, USUAL),
        # RabbitMQ sends this many to a worker of three queues, and would send them again.
        (USUAL, 22, False, False, USUAL),
    ],
)
def test_tasks_that_have_waited_too_long(before, waiting, has_peers, hands_back, after):
    appetite = at_level(before)
    assert appetite.overfed(waiting, PROCESSES, has_peers) is hands_back
    assert appetite.level is after
    assert not appetite.overfed(waiting, PROCESSES, has_peers=False)


@pytest.mark.parametrize(
    ("level", "waiting", "can_shrink"), [(USUAL, 1, True), (FASTING, 2, False), (FASTING, 3, True)]
)
def test_a_fasting_worker_keeps_only_what_it_asked_for(level, waiting, can_shrink):
    assert at_level(level).can_shrink(waiting, asked_for=2) is can_shrink


def test_a_fixed_multiplier_never_changes():
    appetite = Prefetch(3)
    feed(appetite, [0] * 100)
    assert appetite.prefetch(1000, True, 0) == 3000
    assert not appetite.can_shrink(10_000, 3000)


@pytest.mark.parametrize("before", [FASTING, USUAL, GREEDY])
def test_redeliveries_are_never_quick(before):
    appetite = at_level(before)
    for _ in range(16):
        appetite.settled(0, redelivered=True)
    appetite.review(PROCESSES, 1)
    assert appetite.level is USUAL


def test_large_messages_do_not_count_as_quick():
    appetite = Prefetch(None)
    for _ in range(100):
        appetite.settled(0, size=10**6)
    appetite.review(1, 0)
    assert appetite.level is Level.USUAL
