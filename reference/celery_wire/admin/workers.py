"""Asking every worker, ours or Celery's, which queues it consumes and which tasks it holds."""

from typing import Any, Literal

from msgspec import Struct

from celery_wire.client.control import Control
from celery_wire.protocol.text import shorten

Place = Literal["active", "reserved", "scheduled"]


class HeldTask(Struct, frozen=True):
    """A task that a worker has listed. Its arguments are display text, or None if not known."""

    task_id: str
    task: str
    queue: str
    worker: str
    args: str | None
    kwargs: str | None
    started_at: float | None
    # As the worker gave it, in ISO 8601.
    eta: str | None


class WorkerAnswer(Struct):
    """What one worker has said."""

    node: str
    # The tasks that ours lists as scheduled are parked on the broker. Celery's holds them itself.
    is_ours: bool
    queues: list[str]
    tasks: dict[Place, list[HeldTask]] = {}


class Answers(Struct, frozen=True):
    """`is_complete` is None if the broker does not say how many workers there are."""

    workers: list[WorkerAnswer]
    is_complete: bool | None


def ask_workers(control: Control, timeout: float, lists_parked: bool = False) -> Answers:
    """It takes `timeout` seconds, and longer only if a worker then stops answering."""
    if not control.is_understood:
        return Answers([], False)
    sent = control.send("active_queues", reply=True, timeout=timeout)
    queues = {node: _objects(v) for reply in sent.replies or () for node, v in reply.items()}
    workers = {
        node: WorkerAnswer(node, any("paused" in q for q in own), [str(q.get("name")) for q in own])
        for node, own in sorted(queues.items())
    }
    is_complete = None if sent.reached is None else len(sent.replies or ()) >= sent.reached
    place: Place
    for place in ("active", "reserved", "scheduled"):
        is_for_all = place != "scheduled" or lists_parked
        nodes = [node for node, worker in workers.items() if is_for_all or not worker.is_ours]
        replies = nodes and control.broadcast(
            place, {"safe": True}, nodes, reply=True, timeout=timeout
        )
        answers = {node: listed for reply in replies or () for node, listed in reply.items()}
        for node in nodes:
            workers[node].tasks[place] = [
                _held_task(node, each, queues[node]) for each in _objects(answers.get(node))
            ]
        if not answers.keys() >= {*nodes}:
            is_complete = False
    return Answers(list(workers.values()), is_complete)


def shown_arguments(value: Any) -> str | None:
    """Celery's worker ignores `safe` in most answers. Its real arguments may be hidden ones."""
    if value in ([], {}):
        return "()" if value == [] else "{}"
    return shorten(value) if isinstance(value, str) else None


def _held_task(node: str, listed: dict[str, Any], queues: list[dict[str, Any]]) -> HeldTask:
    (request,) = _objects([listed.get("request")]) or [listed]
    (route,) = _objects([request.get("delivery_info")]) or [{}]
    key = route.get("routing_key")
    bound = [each.get("name") for each in queues if each.get("routing_key") == key]
    queue = route.get("queue") or (bound[0] if bound and route.get("exchange") else key)
    started, eta = request.get("time_start"), listed.get("eta")
    return HeldTask(
        str(request.get("id")),
        str(request.get("name")),
        str(queue),
        node,
        shown_arguments(request.get("args")),
        shown_arguments(request.get("kwargs")),
        started if isinstance(started, int | float) and 0 < started < 2**35 else None,
        eta if isinstance(eta, str) else None,
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
