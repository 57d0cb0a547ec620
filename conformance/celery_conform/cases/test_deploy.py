"""A deployment: what a worker leaves on the broker when it stops, and what the next one finds."""

import signal
from collections import Counter
from contextlib import suppress

from celery_conform.cases import checks
from celery_conform.cases.samples import ROUTED_QUEUES
from celery_conform.cases.test_worker_brokers import plant_claim, through
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.worker import SOON_SECONDS
from celery_conform.wire import RedisWire
from celery_conform.wire.messages import from_now
from celery_conform.wire.redis_keys import priority_list

QUEUE = "not-the-default"
OLD_SECONDS = 2 * 3600


def let_it_prefetch(worker, tasks, queue):
    """Keeps the stop from landing between the worker's pop of a task and the task's report."""
    wire = worker.wire

    def are_all_taken():
        return not wire.waiting(queue) and all(t.calls or wire.unacked(t.tag) for t in tasks)

    if isinstance(wire, RedisWire):
        with suppress(AssertionError):  # A worker need not prefetch.
            worker.adapter.until(are_all_taken, "the tasks to be taken", within=SOON_SECONDS)
    worker.wait_briefly()


def stop_while_waiting(worker, tasks, queue, stop=None):
    """Stops a busy worker that may have prefetched these tasks. Gives those it never started."""
    running = worker.send(HOLD).runs()
    for task in tasks:
        task.send(queue)
    let_it_prefetch(worker, tasks, queue)
    if stop:
        stop()
    else:
        worker.adapter.signal(signal.SIGTERM)
    worker.wait_briefly()
    running.answer(returns(None))
    worker.exits()
    if isinstance(worker.wire, RedisWire):
        worker.wire.restore_all()
    return [task for task in tasks if not task.calls]


def assert_left_once(tasks, messages):
    messages = list(messages)
    left = Counter(message.headers["id"] for message in messages)
    counts = [left[task.id] for task in tasks]
    assert counts == [1] * len(tasks), f"each unstarted task once in its queue, not {counts} times"
    payloads = {message.headers["id"]: message.payload for message in messages}
    for task in tasks:
        assert payloads[task.id] == task.message.payload, "the message to keep its body"


def assert_survive_a_stop(worker, tasks, queue, stop=None):
    unstarted = stop_while_waiting(worker, tasks, queue, stop)
    assert_left_once(unstarted, worker.take_returned(queue, awaited=unstarted))


@checks("TASK-011")
def test_runs_the_tasks_that_were_sent_before_it_started(harness):
    worker = harness.worker(namespace=harness.namespace())
    worker.kill()
    tasks = [worker.send() for _ in range(20)]
    worker.start_again()
    for task in tasks:
        task.runs()


@checks("LIFE-033")
def test_leaves_prefetched_tasks_in_their_queue(harness):
    worker = harness.worker(namespace=harness.namespace(queue=QUEUE))
    assert_survive_a_stop(worker, [worker.prepare(args=[n]) for n in range(3)], QUEUE)


@checks("LIFE-033", needs=["routing"])
def test_leaves_prefetched_tasks_in_their_second_queue(harness):
    worker = harness.worker(namespace=harness.namespace(queues=ROUTED_QUEUES))
    worker.consumes("reports")
    tasks = [worker.prepare(), through(worker.prepare(), "office", "report")]
    assert_survive_a_stop(worker, tasks, "reports")


@checks("LIFE-033", only="redis", needs=["priority"])
def test_leaves_prefetched_tasks_in_their_priority_list(worker):
    tasks = [worker.prepare() for _ in range(2)]
    for task in tasks:
        task.message.properties["priority"] = 6
    unstarted = stop_while_waiting(worker, tasks, worker.queue)
    key = priority_list(worker.queue, 6)
    assert_left_once(unstarted, iter(lambda: worker.wire.pop(key), None))


@checks("CTRL-060")
def test_leaves_prefetched_tasks_after_the_command_shutdown(node):
    node.listens()
    tasks = [node.prepare(args=[n]) for n in range(3)]
    assert_survive_a_stop(node, tasks, node.queue, lambda: node.broadcast({"method": "shutdown"}))


@checks("REDIS-020")
def test_leaves_prefetched_tasks_under_the_key_prefix(harness):
    worker = harness.worker(namespace=harness.namespace(key_prefix="app1"))
    assert_survive_a_stop(worker, [worker.prepare() for _ in range(3)], worker.queue)


@checks("LIFE-015")
def test_leaves_a_waiting_task_in_its_queue(harness):
    worker = harness.worker(namespace=harness.namespace(queue=QUEUE))
    eta = from_now(2)
    task = worker.send(eta=eta.isoformat())
    worker.catch_up()
    worker.adapter.signal(signal.SIGTERM)
    worker.exits()
    worker.start_again()
    assert task.runs().at >= eta, "the task to start no earlier than its ETA"


@checks("REDIS-018")
def test_leaves_the_claims_of_others_when_it_stops(harness):
    worker = harness.worker(namespace=harness.namespace())
    task = plant_claim(worker, age=60)
    worker.adapter.signal(signal.SIGTERM)
    worker.exits()
    assert worker.wire.unacked(task.tag), "the other worker's claim to be in unacked"
    assert worker.wire.claimed_at(task.tag), "the other worker's claim to be in unacked_index"
    assert not worker.wire.waiting(worker.queue), "the other worker's task not to be queued"


@checks("REDIS-024", "REDIS-025")
def test_restores_an_old_claim_to_its_own_queue(harness):
    worker = harness.worker(namespace=harness.namespace())
    wire = worker.wire
    worker.kill()
    task = plant_claim(worker, age=OLD_SECONDS, queue=QUEUE)
    worker.start_again()
    worker.catch_up()
    # A worker is not required to restore it.
    with suppress(AssertionError):
        worker.adapter.until(lambda: not wire.unacked(task.tag), "a restore")

    def is_in_one_place():
        return wire.waiting(QUEUE) + bool(wire.unacked(task.tag)) == 1

    worker.adapter.until(is_in_one_place, f"the task to be either claimed or queued in {QUEUE!r}")
    task.never_runs()
    worker.adapter.until(
        lambda: wire.client.ttl("unacked_mutex") != -1,
        "the lock unacked_mutex to be released, or to have an expiry",
    )
