"""A task from one side is retried by the other, and its caller waits for the last run."""

import time
from datetime import timedelta

from celery_conform.against.cluster import MAX_RETRIES
from celery_conform.against.pair import Pair, expect
from celery_conform.against.planning import BOTH_BACKENDS, case
from celery_conform.drivers.probe import HOLD, retries, returns
from celery_conform.drivers.worker import GRACE_SECONDS


@case(producer=[], worker=["retry"])
def retries_with_the_same_arguments(pair: Pair) -> None:
    task = pair.send(retries(1), returns(None), args=["naïve"], kwargs={"named": [1]})
    first, second = pair.runs(task), pair.runs(task, 2)
    pair.is_given(task, second, [task.token, "naïve"], {"named": [1]})
    delay = second.call.at - first.call.at
    expect(
        delay > timedelta(seconds=0.9),
        f"{second.worker} ran the retry after {delay.total_seconds():.1f} s, not after 1 s",
    )


@case(producer=[], worker=["retry"])
def stops_at_the_limit(pair: Pair) -> None:
    task = pair.send(retries())
    pair.runs(task, MAX_RETRIES + 1)
    pair.runs(pair.send(label="a task that lets a further retry be sent"))
    pair.runs_only(task, MAX_RETRIES + 1)


@case(backends=BOTH_BACKENDS, worker=["retry"])
def waits_through_a_retry(pair: Pair) -> None:
    task = pair.send(retries(), HOLD)
    pair.runs(task, 2)
    pair.start_waiting(task)
    time.sleep(GRACE_SECONDS)  # For the reader to meet the state RETRY.
    pair.release(task, returns("at last"))
    pair.gets_value(task, "at last", is_waiting=True)


@case(backends=BOTH_BACKENDS, worker=["retry"])
def reports_an_error_after_the_last_retry(pair: Pair) -> None:
    task = pair.send(retries())
    pair.runs(task, MAX_RETRIES + 1)
    pair.gets_error(task)
