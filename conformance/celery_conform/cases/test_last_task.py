"""The task that a worker finishes while it shuts down."""

import signal
from contextlib import suppress

from celery_conform.cases import checks
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.worker import SOON_SECONDS

BRIEF_SECONDS = 2


# Only Redis shows when an early acknowledgement has arrived, so that SIGTERM cannot overtake it.
@checks("LIFE-001", only="redis")
def test_settles_a_task_that_ends_after_sigterm(harness):
    worker = harness.worker(namespace=harness.namespace())
    wire, adapter = worker.wire, worker.adapter
    task = worker.send(HOLD, returns(None))
    call = task.runs()
    with suppress(AssertionError):
        adapter.until(lambda: not wire.unacked(task.tag), "an early ack", within=BRIEF_SECONDS)
    adapter.signal(signal.SIGTERM)
    # A worker can abandon the task instead, and is then right to restore it.
    with suppress(AssertionError):
        adapter.until(lambda: call.hung_up, "the task to be stopped", within=BRIEF_SECONDS)
    if call.hung_up or adapter.exit_status is not None:
        worker.kill()
        return
    call.answer(returns(None))
    with suppress(AssertionError):
        adapter.until(lambda: adapter.exit_status is not None, "an exit", within=SOON_SECONDS)
    adapter.until(
        lambda: not (wire.waiting(worker.queue) or wire.unacked(task.tag)),
        "the finished task to be neither queued nor claimed",
        outlives_adapter=True,
    )
    worker.kill()
    assert len(task.calls) == 1, "the task to run once"
