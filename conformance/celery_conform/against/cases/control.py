"""One side's controller sends commands to the other side's worker."""

import time
from typing import Any

from celery_conform.against.pair import Pair, expect
from celery_conform.against.planning import BOTH_BACKENDS, FROM_CELERY, case
from celery_conform.against.probe import Task
from celery_conform.cases.samples import exactly as show
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.drivers.probe import HOLD, returns
from celery_conform.wire.messages import new_id

PING_SECONDS = 1
ASK_AGAIN_SECONDS = 1


def _broadcast(pair: Pair, name: str, arguments: dict[str, Any], timeout: float) -> Any:
    options = {"reply": True, "timeout": timeout, "destination": [pair.worker.node], "limit": 1}
    reply = pair.ask(
        pair.client, "controller", "broadcast", command=name, arguments=arguments, **options
    )
    return reply["replies"]


def command(pair: Pair, name: str, **arguments: Any) -> Any:
    """The value of the worker's reply."""
    controller, worker = pair.client.role("controller"), pair.worker.role("worker")
    timeout = pair.cluster.adapter(pair.client, "controller").timeout / 2
    # A request is lost if the worker has not subscribed yet.
    waits = iter([PING_SECONDS, 2 * PING_SECONDS, 4 * PING_SECONDS])
    pair.until(
        lambda: _broadcast(pair, "ping", {}, next(waits, timeout)),
        f"{controller} sent `ping` to {worker}, and got no reply",
    )
    replies = _broadcast(pair, name, arguments, timeout)
    step = f"{controller} sent `{name}` with {show(arguments)} to {worker}, and got {show(replies)}"
    pair.note(step)
    expect(
        [list(reply) for reply in replies] == [[pair.worker.node]],
        f"{step}, which is not one reply from {pair.worker.node}",
    )
    return replies[0][pair.worker.node]


def _expect_reply(pair: Pair, name: str, is_right: bool, value: Any, wanted: str) -> None:
    expect(
        is_right,
        f"{pair.client.role('controller')} sent `{name}` to {pair.worker.role('worker')}, "
        f"and got {show(value)}, not {wanted}",
    )


def answers_a_ping(pair: Pair) -> None:
    value = command(pair, "ping")
    _expect_reply(pair, "ping", value == {"ok": "pong"}, value, '{"ok": "pong"}')


def _lists_only(pair: Pair, name: str, key: str, wanted: Any) -> None:
    """Asks until the reply is one object with this value: a task starts before its worker knows."""

    def is_listed() -> bool:
        match command(pair, name):
            case [dict(only)]:
                return bool(only.get(key) == wanted)
        time.sleep(ASK_AGAIN_SECONDS)
        return False

    pair.until(
        is_listed,
        f"{pair.client.role('controller')} sent `{name}` to {pair.worker.role('worker')}, and got "
        f"no array of one object whose `{key}` is {show(wanted)}",
    )


def _revoke_while_queued(pair: Pair) -> Task:
    busy = pair.send(HOLD, label="a long task")
    pair.runs(busy)
    task = pair.send(label="the revoked task")
    expect(task.id, f"{task.sender} gave no id for {task.label}")
    command(pair, "revoke", task_id=task.id)
    pair.release(busy, returns(None))
    pair.runs_only(task, 0)
    return task


@case(controller=[], worker=["control"])
def ping(pair: Pair) -> None:
    answers_a_ping(pair)


@case(controller=[], worker=["control", "inspect"])
def inspects_tasks_and_queues(pair: Pair) -> None:
    names = command(pair, "registered")
    is_listed = isinstance(names, list) and PROBE_TASK in [str(n).partition(" ")[0] for n in names]
    _expect_reply(pair, "registered", is_listed, names, f"an array that has {PROBE_TASK}")
    _lists_only(pair, "active_queues", "name", pair.worker.queue)


@case(controller=[], worker=["control", "inspect"])
def inspects_a_running_task(pair: Pair) -> None:
    task = pair.send(HOLD)
    pair.runs(task)
    _lists_only(pair, "active", "id", task.id)
    pair.release(task, returns(None))


@case(controller=[], worker=["control", "revoke"])
def revokes_a_queued_task(pair: Pair) -> None:
    _revoke_while_queued(pair)


# Only Celery's adapter can be given the id for a task.
@case(worker=["control", "revoke"], directions=[FROM_CELERY])
def revokes_a_task_that_arrives_later(pair: Pair) -> None:
    id = new_id()
    command(pair, "revoke", task_id=id)
    pair.runs_only(pair.send(label="the revoked task", task_id=id), 0)


@case(backends=BOTH_BACKENDS, controller=[], worker=["control", "revoke"])
def tells_the_caller_of_a_revoke(pair: Pair) -> None:
    pair.gets_error(_revoke_while_queued(pair))
