"""The commands that change a worker's limits, queues and pool."""

from datetime import timedelta

from celery_conform.cases import checks_command, variants
from celery_conform.drivers.base import OTHER_TASK, PROBE_TASK
from celery_conform.drivers.broadcasts import is_error
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.wire.messages import from_now, new_id


def assert_runs_at_once(node, count):
    """Fills the pool, and gives the tasks: those that run and the one that has to wait."""
    tasks = [node.send(HOLD) for _ in range(count + 1)]

    def running():
        return sum(bool(task.calls) for task in tasks)

    node.adapter.until(lambda: running() >= count, f"{count} tasks to run at once")
    node.wait_briefly()
    assert running() == count
    return tasks


def release(tasks):
    for task in sorted(tasks, key=lambda task: not task.calls):
        task.runs().answer(returns(None))


@checks_command("CTRL-044")
def test_spaces_tasks_by_the_rate(node):
    node.command("rate_limit", task_name=OTHER_TASK, rate_limit="180/m")
    sent_at = from_now(0)
    tasks = [node.send(name=OTHER_TASK) for _ in range(4)]
    starts = sorted(task.runs().at for task in tasks)
    node.command("rate_limit", task_name=OTHER_TASK, rate_limit=0)
    for place, start in enumerate(starts):
        assert start >= sent_at + timedelta(seconds=place / 3 - 0.05)


@checks_command("CTRL-045")
def test_refuses_limits_that_it_cannot_apply(node):
    assert is_error(node.try_command("rate_limit", task_name=OTHER_TASK, rate_limit="fast"))
    assert is_error(node.try_command("rate_limit", task_name="conform.unknown", rate_limit="1/h"))
    assert is_error(node.try_command("time_limit", task_name="conform.unknown", hard=1))
    for name in (OTHER_TASK, OTHER_TASK, PROBE_TASK, PROBE_TASK):
        node.send(name=name).runs()


@checks_command("CTRL-046", needs=["time-limits"])
def test_applies_new_time_limits(wide_node):
    wide_node.command("time_limit", task_name=OTHER_TASK, soft=0.5, hard=1.5)
    task = wide_node.hold(name=OTHER_TASK)
    with_a_later_limit = wide_node.hold(timelimit=[2.5, None]).runs()
    wide_node.adapter.until(
        lambda: with_a_later_limit.hung_up or any(call.hung_up for call in task.calls[1:]),
        "either task to be stopped",
    )
    assert task.calls[-1].report.get("soft_time_limit")
    assert task.calls[-1].hung_up
    wide_node.command("time_limit", task_name=OTHER_TASK, soft=None, hard=None)


@checks_command("CTRL-044")
def test_limits_one_task_until_the_limit_is_lifted(node):
    node.command("rate_limit", task_name=OTHER_TASK, rate_limit="1/h")
    limited = [node.send(name=OTHER_TASK) for _ in range(2)]
    node.catch_up()
    node.catch_up()
    assert sum(len(task.calls) for task in limited) <= 1
    node.command("rate_limit", task_name=OTHER_TASK, rate_limit=0)
    for _ in range(2):
        node.send(name=OTHER_TASK).runs()


@checks_command("CTRL-047", "CTRL-049")
def test_adds_and_cancels_a_queue(harness):
    node = harness.node(group="consumers")
    queue = f"added-{new_id()}"
    node.command("add_consumer", queue=queue)
    node.consumes(queue)
    node.prepare().send(queue).runs()
    node.catch_up()
    node.command("cancel_consumer", queue=queue)
    node.wait_briefly()  # The reply can come before the effect.
    if harness.broker == "rabbitmq":
        node.adapter.until(lambda: not node.wire.is_consumed(queue), f"no consumer on {queue!r}")
    node.catch_up()  # On Redis, this ends a pop that still names the queue.
    node.prepare().send(queue).never_runs()
    assert node.wire.waiting(queue) == 1


@checks_command("CTRL-048")
@variants("binding", {"direct": (None, "a.b", "a.b"), "topic": ("topic", "a.*", "a.b")})
def test_binds_an_added_queue(harness, binding):
    node = harness.node(group="consumers")
    type, bound_key, key = binding
    queue, exchange = f"added-{new_id()}", f"exchange-{new_id()}"
    node.command(
        "add_consumer", queue=queue, exchange=exchange, exchange_type=type, routing_key=bound_key
    )
    node.consumes(queue)
    task = node.prepare()
    if harness.broker == "redis":
        [(found_key, _, found_queue)] = node.adapter.until(
            lambda: node.wire.bindings(exchange), f"a binding to {exchange}"
        )
        assert (found_key, found_queue) == (bound_key, queue), (
            f"the binding's [routing key, queue] to be {[bound_key, queue]}"
        )
    else:
        node.wire.declare_exchange(exchange, type or "direct")
        task.message.exchange, task.message.routing_key = exchange, key
    task.send(queue).runs()


@checks_command("CTRL-050", "CTRL-051")
def test_grows_and_shrinks_its_pool(harness):
    node = harness.node(pool_restarts=True)
    node.command("pool_grow", n=2)
    release(assert_runs_at_once(node, 3))
    running = node.hold()
    for _ in range(2):
        node.adapter.until(
            lambda: not is_error(node.try_command("pool_shrink")), "pool_shrink to be accepted"
        )
        node.wait_briefly()
    waiting = node.send()
    node.wait_briefly()
    assert not running.runs().hung_up
    assert not waiting.calls
    release([running])
    waiting.runs()


@checks_command("CTRL-052")
def test_replaces_its_processes(harness):
    node = harness.node(pool_restarts=True)
    running = node.hold()
    waiting = [node.send() for _ in range(2)]
    node.command("pool_restart")
    node.wait_briefly()
    assert not running.runs().hung_up
    release([running])
    for task in waiting:
        task.runs()
    assert node.send().runs().report["process"] != running.runs().report["process"]


@checks_command("CTRL-053")
def test_scales_within_its_range(harness):
    node = harness.node(namespace=harness.namespace(), autoscale=[2, 1])
    tasks = assert_runs_at_once(node, 2)
    node.command("autoscale", max=3, min=1)
    tasks.append(node.send(HOLD))

    def running():
        return sum(bool(task.calls) for task in tasks)

    node.adapter.until(lambda: running() >= 3, "3 tasks to run at once")
    node.wait_briefly()
    assert running() == 3
