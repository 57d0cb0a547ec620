"""A message as an operator may see it: by the display text of its arguments, never by its body."""

import fnmatch
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from celery_wire.errors import CeleryWireError
from celery_wire.protocol import encoding, intake
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Delivery, Message
from celery_wire.protocol.task import TaskMessage
from celery_wire.protocol.task_reader import read_task
from celery_wire.protocol.text import shorten


class TaskSummary(Struct, frozen=True):
    """Times are Unix times. None stands for what the message does not say, or cannot be read."""

    task_id: str | None
    task: str | None
    queue: str
    args: str | None
    kwargs: str | None
    retries: int
    priority: int
    sent_at: float | None
    eta: float | None
    expires: float | None
    root_id: str | None
    parent_id: str | None
    group_id: str | None


def identify(delivery: Delivery, limits: Limits) -> TaskMessage:
    """The task without its body. An operator's tool may not know the app's serializers."""
    content_type = delivery.message.content_type or ""
    foreign = frozenset([content_type]) - encoding.SERIALIZER_NAMES.keys()
    lenient = Limits(size=limits.size, depth=limits.depth, foreign=foreign)
    return (intake.quick_intake(delivery, lenient) or intake.full_intake(delivery, lenient)).task


def summarise(delivery: Delivery, limits: Limits) -> TaskSummary:
    task, headers = identify(delivery, limits), delivery.message.headers
    args, kwargs = (_text(headers.get(name)) for name in ("argsrepr", "kwargsrepr"))
    is_shown = args is not None and kwargs is not None
    if not is_shown and intake.is_small(delivery) and (whole := _whole(delivery.message, limits)):
        args, kwargs = args or whole.shown_args, kwargs or whole.shown_kwargs
    return TaskSummary(
        task.id or None,
        task.name or None,
        delivery.queue,
        args,
        kwargs,
        task.retries,
        delivery.message.priority,
        task.sent_at,
        task.eta.timestamp() if task.eta else None,
        task.expires.timestamp() if task.expires else None,
        task.root_id,
        task.parent_id,
        task.group_id,
    )


def is_named(name: str | None, patterns: Sequence[str]) -> bool:
    """Each pattern is a name, or a glob such as `billing.*`."""
    return any(name == each or fnmatch.fnmatchcase(name or "", each) for each in patterns)


def may_hide_arguments(message: Message, limits: Limits) -> bool:
    """False only if the body has no argument that its sender's display text leaves out."""
    texts = [text for name in ("argsrepr", "kwargsrepr") if (text := message.headers.get(name))]
    if not (task := _whole(message, limits)):
        return bool(texts)
    later_steps = repr([task.callbacks, task.errbacks, task.chain, task.chord])
    return "argsrepr" in later_steps or task.hides_arguments


def workflow_parts(message: Message, limits: Limits) -> set[str]:
    """Which of "chain", "chord" and "errbacks" it has, or "unknown" if its body cannot be read."""
    if not (task := _whole(message, limits)):
        return {"unknown"}
    parts = {"chain": task.chain or task.callbacks, "chord": task.chord, "errbacks": task.errbacks}
    return {name for name, part in parts.items() if part}


def _whole(message: Message, limits: Limits) -> TaskMessage | None:
    try:
        return read_task(message, structs.replace(limits, accept=Limits().accept))
    except CeleryWireError:
        return None


def _text(header: Any) -> str | None:
    return shorten(header) if isinstance(header, str) and header else None
