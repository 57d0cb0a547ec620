"""An error in the other side's task reaches the caller as an error."""

from celery_conform.against.pair import Pair
from celery_conform.against.planning import BOTH_BACKENDS, FROM_CELERY, case
from celery_conform.drivers.probe import raises, returns


@case(directions=[FROM_CELERY])
def goes_on_after_a_task_fails(pair: Pair) -> None:
    task = pair.send(raises("out of stock"))
    pair.runs(task)
    pair.runs_only(task, 1)


@case(directions=[FROM_CELERY])
def goes_on_after_an_unknown_task(pair: Pair) -> None:
    pair.send(label="a task whose name no worker knows", name="conform.unknown")
    # A worker that stops can have taken the first of these already.
    for label in ("the task that followed an unknown one", "a second known task"):
        pair.runs(pair.send(label=label))


@case(backends=BOTH_BACKENDS)
def reports_an_error_with_its_message(pair: Pair) -> None:
    task = pair.send(raises("naïve: out of stock"))
    pair.runs(task)
    pair.gets_error(task, "naïve: out of stock")


@case(backends=BOTH_BACKENDS)
def takes_no_value_for_an_error(pair: Pair) -> None:
    value = {"exc_type": "ValueError", "exc_message": ["only a value"], "exc_module": "builtins"}
    task = pair.send(returns(value))
    pair.runs(task)
    pair.gets_value(task, value)
