"""Arguments reach the other side's task unchanged, and its value comes back unchanged."""

import time
from typing import Any

from celery_conform.against.pair import Pair
from celery_conform.against.planning import BOTH_BACKENDS, case
from celery_conform.cases.samples import PLAIN_VALUES, TYPED_VALUES
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.drivers.worker import GRACE_SECONDS

TYPED = {name: value for name, (value, _) in TYPED_VALUES.items()}
RETURN_VALUES = {"nothing": None, "false": False, "object": PLAIN_VALUES}


@case(producer=[], variants=PLAIN_VALUES)
def passes_arguments(pair: Pair, values: list[Any]) -> None:
    task = pair.send(args=values, kwargs={"named": values})
    pair.is_given(task, pair.runs(task), [task.token, *values], {"named": values})


@case(producer=[])
def passes_no_keyword_arguments(pair: Pair) -> None:
    task = pair.send(kwargs=None)
    pair.is_given(task, pair.runs(task), [task.token])


@case(producer=["typed-json"], worker=["typed-json"])
def passes_typed_arguments(pair: Pair) -> None:
    task = pair.send(args=[TYPED], kwargs=TYPED)
    pair.is_given(task, pair.runs(task), [task.token, TYPED], TYPED)


@case(producer=[])
def runs_each_of_many_tasks_once(pair: Pair) -> None:
    tasks = [pair.send(label=f"task {number}", args=[number]) for number in range(1, 11)]
    for number, task in enumerate(tasks, start=1):
        pair.is_given(task, pair.runs(task), [task.token, number])
    for task in tasks:
        pair.runs_only(task, 1)


@case(backends=BOTH_BACKENDS, variants=RETURN_VALUES)
def returns_a_value(pair: Pair, value: Any) -> None:
    task = pair.send(returns(value))
    pair.runs(task)
    pair.gets_value(task, value)


@case(backends=BOTH_BACKENDS, result_reader=["typed-json"], worker=["typed-json"])
def returns_typed_values(pair: Pair) -> None:
    task = pair.send(returns(TYPED))
    pair.runs(task)
    pair.gets_value(task, TYPED)


@case(backends=BOTH_BACKENDS)
def wakes_a_caller_that_is_waiting(pair: Pair) -> None:
    task = pair.send(HOLD)
    pair.runs(task)
    pair.start_waiting(task)
    # Nothing shows that the reader has found no result yet. A slower one passes all the same.
    time.sleep(GRACE_SECONDS)
    pair.release(task, returns("late"))
    pair.gets_value(task, "late", is_waiting=True)


@case(backends=BOTH_BACKENDS)
def keeps_the_values_of_several_tasks_apart(pair: Pair) -> None:
    tasks = {n: pair.send(returns(n), label=f"task {n}") for n in (1, 2, 3)}
    for number, task in reversed(tasks.items()):
        pair.runs(task)
        pair.gets_value(task, number)
