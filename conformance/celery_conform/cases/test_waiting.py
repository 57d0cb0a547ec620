"""The safety profile: tasks that wait, or run, for long."""

import signal
import time

from celery_conform.cases import checks, checks_command
from celery_conform.drivers.base import OTHER_TASK
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.wire.messages import from_now

TIMEOUT_SECONDS = 3
WEEK = 7 * 86400
MIB = 2**20


def outlast_the_timeout(worker, look):
    """One task runs past the timeout and one waits past it. Meanwhile `look` is called."""
    running = worker.send(HOLD, returns(None))
    call = running.runs()
    eta = from_now(TIMEOUT_SECONDS + 1.2)
    waiting = worker.send(eta=eta.isoformat())

    def is_due():
        look()
        return from_now(0) > eta

    worker.adapter.until(is_due, "the ETA")
    call.answer(returns(None))
    assert waiting.runs().at >= eta
    worker.has_settled(running, waiting)
    assert (len(running.calls), len(waiting.calls)) == (1, 1)


@checks("SAFE-009", needs=["eta"])
def test_outlasts_the_visibility_timeout(harness):
    worker = harness.worker(namespace=harness.namespace(), visibility_timeout=TIMEOUT_SECONDS)

    def sweep():
        oldest_allowed = time.time() - TIMEOUT_SECONDS
        stale = worker.wire.client.zrangebyscore("unacked_index", 0, oldest_allowed)
        assert not stale, "no claim that a peer's sweep would restore"

    outlast_the_timeout(worker, sweep)


@checks("SAFE-010", needs=["eta"])
def test_outlasts_the_consumer_timeout(harness):
    namespace = harness.namespace()
    harness.set_policy(namespace, {"consumer-timeout": TIMEOUT_SECONDS * 1000})
    worker = harness.worker(namespace=namespace)
    outlast_the_timeout(worker, lambda: None)


@checks("SAFE-011", "SAFE-012", needs=["eta"])
def test_is_not_burdened_by_future_tasks(harness):
    worker = harness.worker(namespace=harness.namespace())
    eta = from_now(WEEK).isoformat()
    before = worker.adapter.memory()
    future = [worker.send(eta=eta) for _ in range(100)]
    worker.catch_up()
    # A few large tasks stand for the very many small ones that would take minutes to send.
    for _ in range(20):
        future += [worker.send(eta=eta, args=["x" * (MIB // 8)]) for _ in range(10)]
        worker.catch_up()
        worker.wire.traffic.clear()
    assert worker.adapter.memory() - before < 20 * MIB
    assert not any(task.calls for task in future)


@checks("SAFE-036", needs=["eta"])
def test_starts_overdue_tasks_in_the_order_of_their_etas(harness):
    worker = harness.worker(namespace=harness.namespace())
    worker.send().runs()
    # The worker must receive them all early. If the machine is too slow, the next ETAs are later.
    for seconds in (5, 15):
        etas = [from_now(seconds + n) for n in range(3)]
        # Each ETA has more tasks than a worker is likely to prefetch.
        sent = {n: [worker.send(eta=etas[n].isoformat()) for _ in range(40)] for n in (1, 2, 0)}
        call = worker.send(HOLD).runs()
        time.sleep(max(0, etas[-1].timestamp() + 1 - time.time()))
        call.answer(returns(None))
        starts = sorted((task.runs().at, n) for n, tasks in sent.items() for task in tasks)
        if call.at < etas[0]:
            break
    order = [n for _, n in starts]
    assert order == sorted(order)


@checks("SAFE-037", needs=["eta", "priority"])
def test_starts_a_due_task_while_a_more_urgent_one_waits(harness):
    queues = [{"name": "celery", "max_priority": 9}]

    def seconds_late():
        # New queues for each try, since a quorum queue lets every third message pass urgent ones.
        worker = harness.worker(namespace=harness.namespace(queues=queues))
        worker.send(eta=from_now(0.2).isoformat()).runs()  # The first may have queues to set up.
        eta = from_now(4.1)
        ordinary = worker.send(eta=eta.isoformat())
        time.sleep(3)
        urgent = worker.prepare(eta=from_now(4.1).isoformat())
        urgent.message.properties["priority"] = 9
        urgent.send()
        return (ordinary.runs().at - eta).total_seconds()

    # Held up by the urgent one, it is 3 s late every time. A stalled machine delays only one try.
    is_on_time = any(seconds_late() < 2.5 for _ in range(3))
    assert is_on_time, "the due task to start less than 2.5 s late, in one of three tries"


@checks_command("SAFE-016", needs=["eta", "inspect"])
def test_lists_a_task_that_it_has_put_aside(node):
    task = node.send(eta=from_now(600).isoformat())
    node.adapter.until(
        lambda: task.id in [each["request"]["id"] for each in node.command("scheduled")],
        "the task to be listed as scheduled",
    )


@checks_command("SAFE-017", needs=["eta", "revoke"])
def test_remembers_a_revoke_after_a_restart(harness):
    node = harness.node(namespace=harness.namespace())
    running = node.hold()  # So that a slow machine cannot start the task before the revoke.
    waiting, unsent = node.send(eta=from_now(1).isoformat()), node.prepare()
    node.command("revoke", task_id=[waiting.id, unsent.id])
    node.adapter.signal(signal.SIGTERM)
    running.runs().answer(returns(None))
    node.exits()
    node.start_again()
    unsent.send()
    node.send(eta=from_now(0.5).isoformat()).runs()
    unsent.never_runs()
    waiting.never_runs()


@checks_command("SAFE-018", needs=["rate-limit"])
def test_runs_other_tasks_past_a_rate_limited_backlog(harness):
    node = harness.node(namespace=harness.namespace())
    node.command("rate_limit", task_name=OTHER_TASK, rate_limit="1/h")
    limited = [node.send(name=OTHER_TASK) for _ in range(30)]
    node.catch_up()
    assert sum(len(task.calls) for task in limited) <= 1
