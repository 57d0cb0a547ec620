"""Workflows that the implementation builds for Celery's worker, or that both workers share.

An adapter's `workflow` request cannot name a queue. So where the implementation is the client,
Celery's worker runs every task. Where Celery is the client, the tasks go to both workers.
"""

from itertools import pairwise
from typing import Any

from celery_conform.against.cluster import Side
from celery_conform.against.pair import Pair
from celery_conform.against.planning import FROM_CELERY, TO_CELERY, case
from celery_conform.against.probe import Task
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import HOLD, raises, returns

Workflow = dict[str, Any]
CHAINS, CHORDS = ["signatures", "chains"], ["signatures", "chords"]


def _celery(pair: Pair) -> Side:
    pair.start_worker(pair.cluster.peer)
    return pair.cluster.peer


def _signature(pair: Pair, task: Task, on: Side, **fields: Any) -> Workflow:
    signature = {"task": PROBE_TASK, "args": [task.token], **fields}
    pair.note(f"the suite described {task.label} as a signature for {on.role('worker')}")
    if pair.client is pair.cluster.peer:
        signature["options"] = {"queue": on.queue}
    return signature


def _send(pair: Pair, what: str, workflow: Workflow, last: Task) -> None:
    """The client reports the id of the last task."""
    pair.note(f"{pair.client.role(pair.sending_role)} sent {what}")
    last.id = pair.ask(pair.client, pair.sending_role, "workflow", workflow=workflow)["id"]


def _chain(pair: Pair, *steps: tuple[Task, Side]) -> None:
    chain = [_signature(pair, task, side) for task, side in steps]
    for (_, side), (task, _) in pairwise(steps):
        task.sender = side.role("worker")
    _send(pair, "these steps as a chain", {"chain": chain}, steps[-1][0])


def _runs_a_chain(pair: Pair) -> Task:
    values = ["first", [{"naïve": -2.5}, None], "third", "last"]
    tasks = [pair.task(returns(v), label=f"step {n}") for n, v in enumerate(values, start=1)]
    steps = list(zip(tasks, [_celery(pair), pair.worker] * 2, strict=True))
    _chain(pair, *steps)
    before: list[Any] = []
    for (task, side), value in zip(steps, values, strict=True):
        pair.is_given(task, pair.runs(task, on=side), [*before, task.token])
        before = [value]
    return tasks[-1]


@case(producer=["chains"], worker=CHAINS)
def passes_values_along_a_chain(pair: Pair) -> None:
    _runs_a_chain(pair)


@case(backends=["redis"], producer=["chains"], worker=CHAINS)
def returns_the_value_of_a_chain(pair: Pair) -> None:
    pair.gets_value(_runs_a_chain(pair), "last")


# The adapter contract has no request with which a result reader sends a workflow.
@case(backends=["rpc"], worker=CHAINS, directions=[FROM_CELERY])
def replies_with_the_value_of_a_chain(pair: Pair) -> None:
    pair.gets_value(_runs_a_chain(pair), "last")


@case(backends=["redis"], producer=["chains"], worker=CHAINS)
def fails_the_rest_of_a_chain(pair: Pair) -> None:
    first, last = pair.task(raises("out of stock"), label="step 1"), pair.task(label="step 2")
    _chain(pair, (first, pair.worker), (last, pair.worker))
    pair.runs(first)
    pair.gets_error(last, "out of stock")
    pair.runs_only(last, 0)


@case(producer=["callbacks"], worker=["signatures", "callbacks"])
def sends_a_callback_or_an_errback(pair: Pair) -> None:
    celery = _celery(pair)
    for answer in (returns("value"), raises("out of stock")):
        task = pair.task(answer)
        callback, errback = pair.task(label="the callback"), pair.task(label="the errback")
        callback.sender = errback.sender = pair.worker.role("worker")
        links = {
            "link": [_signature(pair, callback, celery)],
            "link_error": [_signature(pair, errback, celery)],
        }
        _send(pair, "the task with both", _signature(pair, task, pair.worker, **links), task)
        pair.runs(task)
        follower, value = (callback, "value") if "value" in answer else (errback, task.id)
        pair.is_given(follower, pair.runs(follower, on=celery), [value, follower.token])


def _chord(pair: Pair, *members: tuple[Task, Side]) -> Task:
    body = pair.task(returns("total"), label="the body")
    header = [_signature(pair, task, side) for task, side in members]
    chord = {"chord": header, "body": _signature(pair, body, _celery(pair))}
    _send(pair, "these as a chord", chord, body)
    return body


@case(backends=["redis"], producer=["chords"], directions=[TO_CELERY])
def builds_a_chord(pair: Pair) -> None:
    values = ["one", {"two": 2}, None]
    members = [pair.task(returns(v), label=f"member {n}") for n, v in enumerate(values, start=1)]
    body = _chord(pair, *((member, pair.worker) for member in members))
    pair.is_given(body, pair.runs(body), [values, body.token])
    pair.gets_value(body, "total")


@case(
    backends=["redis"],
    worker=CHORDS,
    directions=[FROM_CELERY],
    variants={"celery-ends-last": True, "celery-ends-first": False},
)
def joins_a_chord(pair: Pair, celery_ends_last: bool) -> None:
    """The first member ends last, so the order of the values is not the order of the endings."""
    celery = _celery(pair)
    early, late = (pair.worker, celery) if celery_ends_last else (celery, pair.worker)
    first = pair.task(HOLD, label="member 1")
    second = pair.task(returns({"two": 2}), label="member 2")
    body = _chord(pair, (first, late), (second, early))
    body.sender = late.role("worker")
    pair.runs(first, on=late)
    pair.runs(second, on=early)
    # Once the next task runs, that worker has counted its member.
    pair.runs(pair.send(label="a later task", queue=early.queue), on=early)
    pair.release(first, returns("one"))
    pair.is_given(body, pair.runs(body, on=celery), [["one", {"two": 2}], body.token])
    pair.gets_value(body, "total")


@case(backends=["redis"], producer=["chords"], worker=CHORDS)
def fails_the_body_of_a_chord(pair: Pair) -> None:
    celery = _celery(pair)
    for failing, other in ((pair.worker, celery), (celery, pair.worker)):
        first = pair.task(raises("out of stock"), label="member 1")
        second = pair.task(label="member 2")
        body = _chord(pair, (first, failing), (second, other))
        pair.runs(first, on=failing)
        pair.runs(second, on=other)
        pair.gets_error(body, "ChordError")
