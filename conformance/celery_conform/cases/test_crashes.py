"""The safety profile: workers and processes that are killed."""

import signal

from celery_conform.cases import checks
from celery_conform.drivers.base import OTHER_TASK, PROBE_TASK
from celery_conform.drivers.probe import DIE, HOLD, returns
from celery_conform.drivers.worker import SOON_SECONDS
from celery_conform.wire.messages import from_now, result_record

RECOVERY_SECONDS = 30
ATTEMPTS = 3


def kill_and_find(harness, worker, tasks):
    """Kills the worker, and fails early if that has lost one of the tasks."""
    worker.wait_briefly()
    worker.kill()
    wire, queue = worker.wire, worker.queue
    if harness.broker == "redis":
        assert [task.id for task in tasks if not wire.has(queue, task.tag)] == []
    else:
        worker.adapter.until(
            lambda: wire.waiting(queue) >= len(tasks),
            f"all {len(tasks)} messages to be back in the queue",
            outlives_adapter=True,
        )


def kill_and_restore(harness, worker, tasks):
    kill_and_find(harness, worker, tasks)
    for task in tasks:
        if harness.broker == "redis" and worker.wire.unacked(task.tag):
            worker.wire.restore(task.tag)  # Spares the wait for the next worker to do it.


@checks("SAFE-001", "SAFE-002", "SAFE-007", needs=["results"])
def test_loses_and_repeats_nothing_when_killed(harness):
    worker = harness.worker(namespace=harness.namespace("any"), concurrency=2)
    interrupted, finished = (worker.send(HOLD, returns(None)) for _ in range(2))
    interrupted.runs()
    finished.runs()
    waiting = [worker.send() for _ in range(18)]
    kill_and_find(harness, worker, [interrupted, finished, *waiting])
    if not worker.uses_rpc:
        # As if the worker had died between storing the outcome and acknowledging.
        worker.results.write(finished.id, result_record(finished.id, "SUCCESS", "stored"))
    worker.start_again()
    interrupted.runs(2, within=RECOVERY_SECONDS)
    assert {task.result()["status"] for task in [interrupted, *waiting]} == {"SUCCESS"}
    if worker.uses_rpc:  # A worker cannot read rpc results, so this task has to run again too.
        finished.runs(2)
        return
    worker.wait_briefly()
    worker.has_settled(finished)
    assert (len(finished.calls), finished.result()["result"]) == (1, "stored")


@checks("SAFE-003", "SAFE-004", needs=["results"])
def test_loses_nothing_when_every_process_gets_sigterm(harness):
    worker = harness.worker(namespace=harness.namespace("any"))
    running = worker.send(HOLD)
    call = running.runs()
    waiting = [worker.send() for _ in range(3)]
    worker.wait_briefly()
    worker.adapter.signal_all(signal.SIGTERM)
    soon = from_now(SOON_SECONDS)
    worker.adapter.until(
        lambda: worker.wire.waiting(worker.queue) >= len(waiting),
        "the unstarted tasks to be back in the queue",
    )
    if from_now(0) > soon:  # The machine is slow, or the worker has waited out a grace period.
        worker.wait_briefly()
        assert not call.hung_up or call.hung_up_at < soon, (
            "the unstarted tasks to be returned without waiting for the running one to be ended"
        )
    call.answer(returns(None))
    worker.exits()
    returned = {each.headers["id"] for each in worker.take_returned(worker.queue, awaited=waiting)}
    assert returned >= {task.id for task in waiting}
    assert running.id in returned or running.result()["status"] == "SUCCESS"


@checks("SAFE-005", "SAFE-006", needs=["results"])
def test_gives_up_only_on_a_task_that_always_kills_its_process(harness):
    worker = harness.worker(namespace=harness.namespace("any"), concurrency=2)
    bystander = worker.send(HOLD, returns(None))
    beside = bystander.runs()
    poison, unlucky = worker.send(DIE), worker.send(DIE, DIE, returns(None))
    poison.runs(2)
    assert poison.result()["status"] == "FAILURE"
    poison.is_quarantined()
    assert unlucky.result()["status"] == "SUCCESS"
    beside.answer(returns(None))
    assert bystander.result()["status"] == "SUCCESS"
    assert len(poison.calls) == ATTEMPTS


@checks("SAFE-006", needs=["results"])
def test_gives_up_on_a_task_that_always_kills_its_worker(harness):
    tasks = {PROBE_TASK: {}, OTHER_TASK: {}}
    worker = harness.worker(namespace=harness.namespace("any"), tasks=tasks)
    # No task of this name has ended in the worker, so even its first start has to count.
    poison = worker.send(HOLD, name=OTHER_TASK)
    poison.runs()
    bystander = worker.send(HOLD)
    for attempt in range(1, ATTEMPTS + 1):
        poison.runs(attempt)
        kill_and_restore(harness, worker, [bystander, poison])
        worker.start_again()
    assert poison.result()["status"] == "FAILURE"
    if harness.broker == "redis":  # Restoring has marked the envelope.
        poison.message.headers["redelivered"] = True
        info = {"exchange": "", "routing_key": worker.queue, "redelivered": True}
        poison.message.properties["delivery_info"] = info
    poison.is_quarantined()
    bystander.runs().answer(returns(None))
    assert bystander.result()["status"] == "SUCCESS"
    assert len(poison.calls) == ATTEMPTS


@checks("SAFE-039", needs=["results"])
def test_counts_no_attempt_for_a_task_that_it_only_returned(harness):
    worker = harness.worker(namespace=harness.namespace("any"))
    ahead, task = worker.send(HOLD), worker.send(HOLD, HOLD, returns(None))
    call = ahead.runs()
    worker.wait_briefly()
    worker.adapter.signal(signal.SIGTERM)
    worker.wait_briefly()
    call.answer(returns(None))
    worker.exits()
    for attempt in range(1, ATTEMPTS):
        worker.start_again()
        task.runs(attempt)
        kill_and_restore(harness, worker, [task])
    worker.start_again()
    assert task.result()["status"] == "SUCCESS"


@checks("SAFE-008")
def test_starts_an_at_most_once_task_once(harness):
    worker = harness.worker(namespace=harness.namespace(), tasks={PROBE_TASK: {"acks_late": False}})
    task = worker.send(DIE)
    task.runs()
    worker.has_settled(task)
    assert len(task.calls) == 1
