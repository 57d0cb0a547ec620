"""Many tasks at once: in one worker, and in two workers that share a queue."""

import time
from collections import Counter
from contextlib import suppress

from celery_conform.cases import checks
from celery_conform.drivers.base import Driver
from celery_conform.drivers.probe import HOLD, raises, retries, returns
from celery_conform.drivers.worker import SOON_SECONDS

SLOTS = 4
BURST = 200


def start_together(worker):
    """A held task in each slot. A worker that runs fewer at once starts the rest later."""
    tasks = [worker.send(HOLD, returns(None), args=[n], kwargs={"n": n}) for n in range(SLOTS)]
    with suppress(AssertionError):
        worker.adapter.until(
            lambda: all(task.calls for task in tasks), "all to start", within=SOON_SECONDS
        )
    return tasks


def answer_all(worker, tasks, answer):
    """Answers each task's first call with `answer(task)`, as soon as the task has started."""

    def all_answered():
        started = [task for task in tasks if task.calls]
        for task in started:
            task.calls[0].answer(answer(task))
        return len(started) == len(tasks)

    worker.adapter.until(all_answered, f"all {len(tasks)} tasks to run")


def first_of_two(harness, namespace):
    """Starts a second worker while the first is busy, and waits until both run tasks."""

    def name(node):
        # On RabbitMQ, two workers that take commands cannot share a node name.
        return {"node_name": node} if harness.run.manifest.claims("worker", "control") else {}

    first = harness.worker(namespace=namespace, **name("one@example.com"))
    held = [first.send(HOLD, returns(None)) for _ in range(SLOTS)]
    first.adapter.until(lambda: any(task.calls for task in held), "a task to run")
    # A plain driver sends no first task, which could get stuck in the busy worker's prefetch.
    settings = first.settings | name("two@example.com")
    second = harness.driver(Driver, "worker", namespace=namespace, **settings)

    def both_run_tasks():
        time.sleep(0.1)
        held.append(first.send(HOLD, returns(None)))
        return sum(len(task.calls) for task in held) > 1

    second.adapter.until(both_run_tasks, "the second worker to run a task", starting=True)
    answer_all(first, held, lambda task: returns(None))
    return first


def assert_each_runs_once(worker):
    for _ in range(BURST):
        worker.send()
    for task in list(worker.tasks):
        task.runs()
    worker.catch_up()
    worker.wait_briefly()
    runs = Counter(len(task.calls) for task in worker.tasks)
    assert set(runs) == {1}, f"each task to run once, but the tasks by number of runs are {runs}"


@checks("LIFE-031")
def test_shares_a_queue_with_a_second_worker(harness):
    assert_each_runs_once(first_of_two(harness, harness.namespace()))


@checks("LIFE-031", needs=["late-ack"])
def test_shares_a_queue_under_late_acknowledgement(harness):
    assert_each_runs_once(first_of_two(harness, harness.namespace(acks_late=True)))


@checks("LIFE-032")
def test_gives_each_of_many_tasks_its_own_arguments(harness):
    worker = harness.worker(concurrency=SLOTS)
    tasks = [worker.send(args=[n], kwargs={f"n{n}": n}) for n in range(BURST // 2)]
    for n, task in enumerate(tasks):
        report = task.runs().report
        assert (report["args"], report["kwargs"]) == ([n], {f"n{n}": n}), "its own arguments"
        if "id" in report:
            assert report["id"] == task.id, "the task to be told its own id"


@checks("LIFE-032", needs=["results"])
def test_stores_each_outcome_under_its_own_id(harness):
    worker = harness.worker(concurrency=SLOTS, results="any")
    tasks = start_together(worker)
    failing = tasks[1]
    # They end in another order than that in which they started, or its reverse.
    order = [tasks[2], tasks[0], tasks[3], failing]
    answer_all(worker, order, lambda task: (raises if task is failing else returns)(task.value))
    tasks += [worker.send() for _ in range(BURST // 4)]
    for task in tasks:
        record = task.result()
        assert record["task_id"] == task.id, "the task's own id in its result"
        if task is failing:
            assert record["status"] == "FAILURE", "FAILURE for the one task that raised"
        else:
            assert record["result"] == task.value, "the task's own value in its result"


@checks("LIFE-032", needs=["retry"])
def test_retries_only_the_task_that_asked(harness):
    worker = harness.worker(concurrency=SLOTS)
    tasks = start_together(worker)
    asking = tasks[1]
    answer_all(worker, tasks, lambda task: retries() if task is asking else returns(None))
    assert asking.runs(2).report["args"] == [1], "the retry to have the task's own arguments"
    for task in tasks:
        task.runs_no_more_than(2 if task is asking else 1)


@checks("LIFE-006")
def test_acknowledges_only_the_task_that_ended(harness):
    worker = harness.worker(concurrency=SLOTS, acks_late=True)
    tasks = start_together(worker)
    # On RabbitMQ, the flag `multiple` would acknowledge all the earlier messages with this one.
    last = next((task for task in reversed(tasks) if task.calls), tasks[0])
    last.runs().answer(returns(None))
    worker.has_not_settled(*(task for task in tasks if task is not last))
