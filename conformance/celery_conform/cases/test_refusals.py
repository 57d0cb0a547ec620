"""The safety profile: a broker or a result store that answers, but refuses or blocks writes."""

import time

from celery_conform.cases import checks, variants
from celery_conform.drivers.base import BOTH_KINDS, OTHER_TASK
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.workflows import Flow

# More than a worker is likely to prefetch.
BACKLOG = 100
# The first is longer than a worker that gives up is likely to go on trying.
FULL_SECONDS, FAILOVER_SECONDS = 6, 1
CELERYS_NAMES = r"^(celery|celeryev.*|.*\.pidbox|amq\.default)$"


def send_both_kinds(worker, count):
    return [worker.send(name=name) for _ in range(count // 2) for name in BOTH_KINDS]


def assert_run_once(tasks):
    for task in tasks:
        task.runs()
    assert {len(task.calls) for task in tasks} == {1}


@checks("SAFE-033")
def test_runs_tasks_while_the_broker_is_short_of_memory(harness):
    server = harness.server_to_disturb()
    worker = harness.worker(namespace=harness.namespace(server=server), tasks=BOTH_KINDS)
    call = worker.send(HOLD, returns(None)).runs()
    backlog = send_both_kinds(worker, BACKLOG)
    with server.short_of_memory():
        call.answer(returns(None))
        assert_run_once(backlog)
    worker.has_settled(*backlog)
    assert_run_once(backlog)


def forbid_other_names(harness, namespace):
    harness.permit_only(namespace, CELERYS_NAMES)


def fill_other_queues(harness, namespace):
    full = {"max-length": 0, "overflow": "reject-publish"}
    harness.set_policy(namespace, full, f"^(?!{CELERYS_NAMES})")


@checks("SAFE-034")
@variants("refuse", {"permissions": forbid_other_names, "full-queues": fill_other_queues})
def test_runs_tasks_although_its_own_publishes_are_refused(harness, refuse):
    namespace = harness.namespace()
    refuse(harness, namespace)
    worker = harness.worker(namespace=namespace, tasks=BOTH_KINDS)
    tasks = send_both_kinds(worker, 10)
    assert_run_once(tasks)
    worker.has_settled(*tasks)
    assert_run_once(tasks)


@checks("SAFE-035", needs=["redis-results", "chains"])
def test_waits_while_redis_refuses_writes(harness):
    server = harness.server_to_disturb()
    # Each fault hits one worker's broker, and the other's result store.
    places = [{"server": server}, {"result_server": server}]
    namespaces = [harness.namespace("redis", **place) for place in places]
    flows = [Flow(harness.worker(namespace=each, tasks=BOTH_KINDS)) for each in namespaces]
    for fault, seconds in [
        (server.short_of_memory, FULL_SECONDS),
        (server.read_only, FAILOVER_SECONDS),
    ]:
        tasks = [
            flow.send(HOLD, returns("again"), name=OTHER_TASK, chain=[flow.signature()])
            for flow in flows
        ]
        calls = [task.runs() for task in tasks]
        with fault():
            for call in calls:
                call.answer(returns("kept"))
            time.sleep(seconds)
        for flow, task in zip(flows, tasks, strict=True):
            assert task.result()["result"] == "kept"
            assert flow.next().arguments[0] == ["kept"]
        assert_run_once(tasks)
