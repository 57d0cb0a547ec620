"""A retry's delay, which takes effect only in a worker that waits for an ETA."""

from celery_conform.cases import checks
from celery_conform.drivers.probe import retries, returns


@checks("LIFE-021")
def test_runs_the_retry_after_its_delay(harness):
    # Not `needs`: a worker that ran every retry at once would then conform for `retry`.
    harness.require("worker", "eta")
    task = harness.worker().send(retries(2), returns(None))
    first, second = task.runs(), task.runs(2)
    waited = (second.at - first.at).total_seconds()
    # An ETA can be written in whole seconds.
    assert waited >= 1, "the retry to start at least 1 s after the task asked for a delay of 2 s"
