"""The life of a task in a worker: acknowledgement, shutdown, ETA, expiry and time limits."""

import signal
from contextlib import suppress
from datetime import timedelta, timezone
from itertools import takewhile

from celery_conform.adapters.process import STEP_SECONDS
from celery_conform.cases import checks, variants
from celery_conform.drivers.probe import HOLD, raises, returns
from celery_conform.drivers.worker import SOON_SECONDS
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import from_now, read_time

LONG_QUEUE = 200
MANY_FAILURES = 120
MANY_WAITING = 40


def in_zone(hours):
    return lambda moment: moment.astimezone(timezone(timedelta(hours=hours))).isoformat()


def wait_until_past(worker, moment):
    worker.adapter.until(lambda: from_now(0) > moment, f"the clock to pass {moment}")


@checks("LIFE-002")
def test_goes_on_after_an_exception(worker):
    worker.send(raises("it broke")).runs()
    worker.send().runs()


@checks("LIFE-002")
def test_goes_on_after_many_exceptions(worker):
    for task in [worker.send(raises("it broke")) for _ in range(MANY_FAILURES)]:
        task.runs()
    worker.send().runs()


@checks("LIFE-011", "LIFE-012")
@variants(
    "write",
    {
        "utc": in_zone(0),
        "east": in_zone(5.5),
        "west": in_zone(-3.5),  # The sign applies to the minutes too.
        "z-whole-seconds": lambda moment: f"{moment + timedelta(seconds=0.5):%Y-%m-%dT%H:%M:%SZ}",
    },
)
def test_starts_a_task_at_its_eta(worker, write):
    eta = write(from_now(0.7))
    assert worker.send(eta=eta).runs().at >= read_time(eta)


@checks("LIFE-011")
def test_starts_a_task_whose_eta_is_past(worker):
    worker.send(eta=from_now(-86400).isoformat()).runs()


@checks("LIFE-011", needs=["protocol-1"])
def test_starts_a_protocol_1_task_at_its_eta(worker):
    eta = from_now(0.7)
    started = worker.send(protocol=1, eta=eta.isoformat()).runs().at
    assert started >= eta, "the task to start no earlier than the ETA in its body"


@checks("LIFE-013")
def test_reads_an_eta_without_an_offset_as_utc(worker):
    eta = from_now(0.7)
    assert worker.send(eta=eta.replace(tzinfo=None).isoformat()).runs().at >= eta


@checks("LIFE-017")
def test_discards_only_what_has_expired(worker):
    worker.send(expires=in_zone(5.5)(from_now(-60))).never_runs()
    worker.send(expires=in_zone(-8)(from_now(3600))).runs()


@checks("LIFE-017", needs=["protocol-1"])
def test_discards_an_expired_protocol_1_task(worker):
    worker.send(protocol=1, expires=from_now(-60).isoformat()).never_runs()
    worker.send(protocol=1, expires=from_now(3600).isoformat()).runs()


@checks("LIFE-038")
def test_reads_an_expiry_without_an_offset_as_utc(worker):
    worker.send(expires=from_now(-60).replace(tzinfo=None).isoformat()).never_runs()
    worker.send(expires=from_now(3600).replace(tzinfo=None).isoformat()).runs()


@checks("LIFE-018")
def test_discards_a_task_that_expires_behind_another(worker):
    running = worker.send(HOLD).runs()
    expires = from_now(0.7)
    task = worker.send(expires=expires.isoformat())
    wait_until_past(worker, expires)
    # A library with no limit on concurrency has a slot for it at once, but can report it late.
    worker.wait_briefly()
    started_beside = len(task.calls)
    running.answer(returns(None))
    task.runs_no_more_than(started_beside)


@checks("LIFE-018", needs=["eta"])
def test_discards_a_task_that_expires_before_its_eta(worker):
    expires = from_now(0.5)
    eta = expires + timedelta(seconds=0.3)
    task = worker.send(eta=eta.isoformat(), expires=expires.isoformat())
    worker.send(eta=from_now(0.9).isoformat(), expires=from_now(3600).isoformat()).runs()
    task.never_runs()


@checks("LIFE-030")
@variants(
    "limits",
    {"integers": [600, 300], "floats": [600.5, 300.5], "hard": [600, None], "soft": [None, 300]},
)
def test_lets_a_task_finish_within_its_limits(worker, limits):
    assert_lets_it_finish(worker, limits)


@checks("LIFE-041")
def test_takes_a_limit_of_zero_for_none(worker):
    assert_lets_it_finish(worker, [0, 0])


def assert_lets_it_finish(worker, limits):
    task = worker.send(HOLD, timelimit=limits)
    call = task.runs()
    worker.wait_briefly()
    assert not call.hung_up
    call.answer(returns(None))
    task.runs_no_more_than(1)


def assert_tells_of_the_soft_limit(worker, hard):
    def is_told(soft, within):
        task = worker.send(HOLD, returns(None), timelimit=[hard, soft])
        return worker.adapter.until(
            lambda: any(call.report.get("soft_time_limit") for call in task.calls),
            "the task to report its soft limit",
            within=within,
        )

    # On a slow machine a short limit can pass before the task's own code has started.
    with suppress(AssertionError):
        return is_told(1, SOON_SECONDS)
    worker.release_all()
    return is_told(4, STEP_SECONDS)


@checks("LIFE-029")
def test_tells_a_task_of_its_soft_limit(worker):
    assert_tells_of_the_soft_limit(worker, hard=600)


@checks("LIFE-029")
def test_tells_a_task_of_a_soft_limit_that_stands_alone(worker):
    assert_tells_of_the_soft_limit(worker, hard=None)


def wait_until_ended(worker, task, limit):
    """Gives the time of its end. On a slow machine the limit can pass before it has reported."""
    later = worker.send()
    worker.adapter.until(lambda: later.calls, "the task to be ended, and the next one to run")
    worker.adapter.until(
        lambda: all(call.hung_up for call in task.calls) and (task.calls or from_now(0) > limit),
        "the task to be ended",
    )
    # The next task can start much later, since the worker may have a process to replace.
    return max((call.hung_up_at for call in task.calls if call.hung_up), default=from_now(0))


@checks("LIFE-028")
def test_ends_a_task_at_its_hard_limit(worker):
    limit = from_now(0.9)
    task = worker.send(HOLD, timelimit=[1, None])
    ended_at = wait_until_ended(worker, task, limit)
    assert ended_at > limit, "the task to run until its limit"


@checks("LIFE-028", needs=["protocol-1"])
def test_ends_a_protocol_1_task_at_its_hard_limit(worker):
    wait_until_ended(worker, worker.send(HOLD, protocol=1, timelimit=[1, None]), from_now(1))


@checks("LIFE-028")
def test_ends_a_task_that_runs_on_after_its_soft_limit(worker):
    wait_until_ended(worker, worker.send(HOLD, timelimit=[2, 1]), from_now(2))


@checks("LIFE-028", needs=["late-ack"])
def test_settles_a_task_that_ran_out_of_time(harness):
    worker = harness.worker(acks_late=True)
    task = worker.send(HOLD, timelimit=[1, None])
    wait_until_ended(worker, task, from_now(1))
    worker.has_settled(task)


def assert_settles_ended_tasks(worker):
    tasks = [worker.send(), worker.send(raises("it broke"))]
    for task in tasks:
        task.runs()
    worker.has_settled(*tasks)
    assert [len(task.calls) for task in tasks] == [1, 1]


@checks("LIFE-001")
def test_settles_tasks_that_have_ended(worker):
    assert_settles_ended_tasks(worker)


@checks("LIFE-001", needs=["eta"])
def test_settles_a_task_that_waited_for_its_eta(worker):
    task = worker.send(eta=from_now(0.3).isoformat())
    task.runs()
    worker.has_settled(task)


@checks("LIFE-001", needs=["late-ack"])
def test_settles_tasks_that_have_ended_under_late_acknowledgement(harness):
    assert_settles_ended_tasks(harness.worker(acks_late=True))


@checks("LIFE-004", "AMQP-011")
def test_leaves_most_of_a_long_queue(harness):
    worker = harness.worker(namespace=harness.namespace())
    worker.send(HOLD).runs()
    for _ in range(LONG_QUEUE):
        worker.send(HOLD)
    worker.wait_briefly()
    assert worker.wire.waiting(worker.queue) >= LONG_QUEUE / 2


@checks("LIFE-003", "AMQP-011")
def test_does_not_acknowledge_what_it_has_not_started(worker):
    worker.send(HOLD).runs()
    worker.has_not_settled(worker.send(HOLD), worker.send(HOLD))


@checks("LIFE-005")
def test_shuts_down_warmly_on_sigterm(worker):
    running = worker.send(HOLD).runs()
    waiting = [worker.send() for _ in range(3)]
    worker.wait_briefly()
    worker.adapter.signal(signal.SIGTERM)
    worker.wait_briefly()
    assert not running.hung_up
    running.answer(returns(None))
    worker.exits()
    unstarted = [task for task in waiting if not task.calls]
    returned = {
        each.headers["id"] for each in worker.take_returned(worker.queue, awaited=unstarted)
    }
    assert returned >= {task.id for task in unstarted}


@checks("LIFE-014")
def test_runs_due_tasks_while_one_waits(worker):
    worker.send(eta=from_now(3600).isoformat()).never_runs()


# On RabbitMQ 4, waiting tasks fill the prefetch of Celery's own worker.
@checks("LIFE-014", only="redis")
def test_runs_due_tasks_while_more_wait_than_it_prefetches(worker):
    waiting = [worker.send(eta=from_now(3600).isoformat()) for _ in range(MANY_WAITING)]
    worker.send().runs()
    assert not any(task.calls for task in waiting), "no task to start before its ETA"


@checks("LIFE-015")
def test_leaves_a_waiting_task_for_the_next_worker(harness):
    worker = harness.worker(namespace=harness.namespace())
    eta = from_now(3)
    tasks = [worker.send(eta=eta.isoformat()) for _ in range(3)]
    worker.catch_up()
    worker.adapter.signal(signal.SIGTERM)
    worker.exits()
    worker.start_again()
    assert min(task.runs().at for task in tasks) >= eta


@checks("LIFE-006")
def test_does_not_acknowledge_a_running_task(harness):
    worker = harness.worker(acks_late=True)
    task = worker.send(HOLD)
    task.runs()
    worker.has_not_settled(task)


@checks("LIFE-006", needs=["redis-results"], only="redis")
def test_stores_the_result_before_it_acknowledges(harness):
    worker = harness.worker(acks_late=True, results="redis")
    task = worker.prepare()
    key = worker.results.key(task.id)
    with worker.results.watch(every_database=True) as watch:
        task.send().result()
        worker.adapter.until(
            lambda: b"HDEL" in [verb for verb, *_ in watch.commands(task.tag)],
            "the acknowledgement",
        )
        commands = watch.commands(key, task.tag)
    assert task.value in str(list(takewhile(lambda each: each[0] != b"HDEL", commands))), (
        "the result to be stored before the claim is removed"
    )


@checks("LIFE-007")
def test_runs_the_task_of_a_worker_that_died(harness):
    worker = harness.worker(namespace=harness.namespace(), acks_late=True)
    task = worker.send(HOLD, returns(None))
    task.runs()
    worker.kill()
    if harness.broker == "redis":
        worker.wire.restore(task.tag)
    worker.start_again()
    task.runs(2)


@checks("LIFE-006", needs=["eta"])
def test_does_not_acknowledge_a_task_that_waits_for_its_eta(harness):
    worker = harness.worker(acks_late=True)
    task = worker.send(eta=from_now(2).isoformat())
    worker.catch_up()
    worker.wait_briefly()
    worker.kill()
    if harness.broker == "redis":
        worker.wire.restore_all()
    worker.start_again()
    task.runs()


@checks("LIFE-019", needs=["results"])
def test_stores_revoked_for_an_expired_task(storing_worker):
    record = storing_worker.send(expires=from_now(-60).isoformat()).result()
    assert record["status"] == "REVOKED"
    assert_valid("exception", record["result"])


@checks("LIFE-028", needs=["results"])
def test_stores_failure_at_the_hard_limit(storing_worker):
    task = storing_worker.prepare(HOLD, timelimit=[1, None])
    with task.watch_states() as states:
        assert task.send().result()["status"] == "FAILURE"
        assert_valid("exception", task.result()["result"])
        # Celery stores the failure first. A function that is only cancelled returns after this.
        storing_worker.adapter.until(
            lambda: all(call.hung_up for call in task.calls), "the task to be ended"
        )
        storing_worker.send().result()
        assert "SUCCESS" not in states(), "no SUCCESS for a task that was ended"
