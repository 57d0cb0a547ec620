"""A worker's timers: distant and unordered ETAs, expiry, and when a time limit starts and ends."""

from datetime import timedelta

from celery_conform.cases import checks, variants
from celery_conform.cases.test_life import wait_until_ended, wait_until_past
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.wire.messages import from_now

DAY = 86400
# Past what 32 bits hold in milliseconds, and past what 64 bits hold in nanoseconds.
DISTANT = [30 * DAY, 400 * 365 * DAY]
# How much earlier than the suite's clock a worker's timer may ring.
SLACK = timedelta(seconds=0.1)


def assert_still_runs(worker, task, moment):
    """Holds a running task until that moment has passed, and then lets it return."""
    call = task.runs()
    wait_until_past(worker, moment)
    worker.wait_briefly()
    assert not call.hung_up, "the task to be left running"
    assert len(task.calls) == 1, "the task not to be told to stop"
    call.answer(returns(None))


@checks("LIFE-011")
def test_starts_a_near_task_and_not_the_distant_ones_before_it(harness):
    worker = harness.worker(namespace=harness.namespace())
    distant = [worker.send(eta=from_now(seconds).isoformat()) for seconds in DISTANT]
    worker.send(eta=from_now(0.5).isoformat()).runs()
    for task in distant:
        task.never_runs()


@checks("LIFE-012")
@variants("fraction", {"milliseconds": ".250", "nanoseconds": ".250000001"})
def test_reads_a_fraction_of_any_length(worker, fraction):
    eta = from_now(1).replace(microsecond=250_000)
    started = worker.send(eta=f"{eta:%Y-%m-%dT%H:%M:%S}{fraction}Z").runs().at
    assert started >= eta, "the task to start no earlier than its ETA"


@checks("LIFE-017")
def test_runs_a_task_whose_expiry_is_distant(worker):
    for seconds in DISTANT:
        worker.send(expires=from_now(seconds).isoformat()).runs()


@checks("LIFE-017")
def test_settles_an_expired_task(worker):
    task = worker.send(expires=f"{from_now(-60):%Y-%m-%dT%H:%M:%SZ}")
    worker.has_settled(task)
    assert not task.calls, "the expired task not to run"


@checks("LIFE-035")
def test_lets_a_running_task_pass_its_expiry(worker):
    # On a slow machine a task can expire before it starts. The next one then gets longer.
    for seconds in (1, 4, 16):
        expires = from_now(seconds)
        task = worker.send(HOLD, expires=expires.isoformat())
        wait_until_past(worker, expires)
        if task.calls:
            break
        task.script.answers = (returns(None),)
    assert_still_runs(worker, task, expires)


@checks("LIFE-030")
def test_does_not_apply_a_limit_to_the_next_task(worker):
    worker.send(timelimit=[None, 2])
    worker.send(timelimit=[2, None])
    task = worker.send(HOLD)
    assert_still_runs(worker, task, task.runs().at + timedelta(seconds=2))


@checks("LIFE-030")
def test_counts_a_limit_in_seconds_from_the_start(worker):
    ahead = worker.send(HOLD).runs()
    start = from_now(0)
    task = worker.send(HOLD, timelimit=[1.5, None])
    wait_until_past(worker, start + timedelta(seconds=1))
    if not task.calls:  # A library with no limit on concurrency has started it at once.
        start = from_now(0)
    ahead.answer(returns(None))
    lasted = wait_until_ended(worker, task, start + timedelta(seconds=1.5)) - start
    assert lasted >= timedelta(seconds=1.5) - SLACK, f"1.5 s for the task to run, not {lasted}"
