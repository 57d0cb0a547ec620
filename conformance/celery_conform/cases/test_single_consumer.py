"""The safety profile: a RabbitMQ queue whose tasks are for one consumer at a time."""

import time

from celery_conform.cases import checks_command
from celery_conform.drivers.probe import HOLD, returns

# Time for a worker that adapts its prefetch to a long task to do so.
RUNNING_SECONDS = 2.5


@checks_command("SAFE-038", needs=["routing", "late-ack"])
def test_stays_the_only_one_to_run_tasks(harness):
    namespace = harness.namespace(queues=[{"name": "celery", "single_active_consumer": True}])
    first = harness.worker(namespace=namespace, acks_late=True)
    second = harness.node(namespace=namespace, acks_late=True)  # It needs a name of its own.
    second.listens()
    second.adapter.until(lambda: second.wire.consumers(second.queue) > 1, "a second consumer")
    running = first.send(HOLD)
    call = running.runs()
    waiting = [first.send() for _ in range(20)]
    time.sleep(RUNNING_SECONDS)
    assert not any(task.calls for task in waiting)
    call.answer(returns(None))
    for task in waiting:
        task.runs()
