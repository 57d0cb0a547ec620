"""A task message (spec chapter 2), and how one is written."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.headers import SENT_HEADER
from celery_wire.protocol.message import HEADER_DEPTH_LIMIT, HEADER_SIZE_LIMIT, Message
from celery_wire.protocol.text import brief
from celery_wire.protocol.times import format_time

# A signature as it is on the wire: {task, args, kwargs, options, subtask_type, immutable}.
SignatureFields = dict[str, Any]


class TaskMessage(Struct, frozen=True, kw_only=True):
    """One request to run a task, whichever protocol version carried it."""

    id: str
    name: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    retries: int = 0
    eta: datetime | None = None
    expires: datetime | None = None
    time_limit: float | None = None
    soft_time_limit: float | None = None
    ignore_result: bool | None = None

    root_id: str | None = None
    parent_id: str | None = None
    group_id: str | None = None
    group_index: int | None = None
    callbacks: list[SignatureFields] | None = None
    errbacks: list[SignatureFields] | None = None
    chain: list[SignatureFields] | None = None
    chord: SignatureFields | None = None
    replaced_task_nesting: int = 0
    stamps: dict[str, Any] = {}

    shadow: str | None = None
    origin: str | None = None
    # The Unix time at which it was sent. Only our producer says so.
    sent_at: float | None = None
    argsrepr: str | None = None
    kwargsrepr: str | None = None
    custom_headers: dict[str, Any] = {}

    reply_to: str | None = None
    correlation_id: str | None = None
    priority: int = 0
    protocol: int = 2
    serializer: str = "json"
    compression: str | None = None

    @property
    def waits_since(self) -> float | None:
        """When it was sent, or when it fell due if that is later. None if that is not known."""
        if self.eta:
            return max(self.eta.timestamp(), self.sent_at or 0)
        return self.sent_at

    @property
    def hides_arguments(self) -> bool:
        """False only if the sender's display text has every value of the arguments."""
        shown = f"{self.argsrepr or self.args} {self.kwargsrepr or self.kwargs}"
        return not all(_is_in(shown, value) for value in _leaves([self.args, self.kwargs]))

    @property
    def shown_args(self) -> str:
        return self.argsrepr or brief(tuple(self.args))

    @property
    def shown_kwargs(self) -> str:
        return self.kwargsrepr or (brief(self.kwargs) if self.kwargs else "{}")


def write_task(task: TaskMessage, limits: Limits | None = None) -> Message:
    """Encode a task as a message, with its id as the default `correlation_id` (TASK-009).

    With `limits`, it raises EncodeError for a body that a worker would refuse (SAFE-027).
    """
    # Protocol 1 has no place for a chain.
    headers, body = _protocol_1(task) if task.protocol == 1 and not task.chain else protocol_2(task)
    if task.sent_at:
        headers[SENT_HEADER] = task.sent_at
    try:
        return encoding.encode(
            body,
            task.serializer,
            task.compression,
            {**task.custom_headers, **headers},
            limits,
            correlation_id=task.correlation_id or task.id,
            reply_to=task.reply_to,
            priority=task.priority,
        )
    except EncodeError as error:
        raise EncodeError(f"the arguments of {task.name} {error}") from None


def check_headers(message: Message) -> None:
    """Raise EncodeError for headers that a worker would refuse, or could not pass on."""
    # Nearly all headers are far within both limits, which msgspec shows in a microsecond.
    with suppress(TypeError, ValueError, RecursionError):
        text = msgspec.json.encode(message.headers)
        if len(text) < 2**16 and text.count(b"{") + text.count(b"[") <= HEADER_DEPTH_LIMIT:
            return
    try:
        encoding.check_depth(message.headers, HEADER_DEPTH_LIMIT)
        size = len(json.dumps(message.headers, skipkeys=True, default=repr))
    except (DecodeError, RecursionError, ValueError) as error:
        raise EncodeError(f"the headers would be refused by a reader: {error}") from None
    if size > HEADER_SIZE_LIMIT:
        raise EncodeError(
            f"the headers would take {size:,} bytes, "
            f"which is over the limit of {HEADER_SIZE_LIMIT:,}"
        )


def _shared_fields(task: TaskMessage) -> dict[str, Any]:
    return {
        "task": task.name,
        "id": task.id,
        "eta": format_time(task.eta),
        "expires": format_time(task.expires),
        "group": task.group_id,
        "group_index": task.group_index,
        "retries": task.retries,
        # Hard comes first, although Celery's documentation says otherwise (LIFE-027).
        "timelimit": [task.time_limit, task.soft_time_limit],
    }


def protocol_2(task: TaskMessage) -> tuple[dict[str, Any], Any]:
    """The headers (TASK-001, TASK-002, TASK-007) and body (TASK-004 to TASK-006) of protocol 2."""
    headers = {
        "lang": "py",
        **_shared_fields(task),
        "shadow": task.shadow,
        # A task that no other task sends is its own root (TASK-010).
        "root_id": task.root_id or task.id,
        "parent_id": task.parent_id,
        "argsrepr": task.shown_args,
        "kwargsrepr": task.shown_kwargs,
        "origin": task.origin,
        "ignore_result": task.ignore_result,
        "replaced_task_nesting": task.replaced_task_nesting,
        # Stamps take two headers (FLOW-041, FLOW-043).
        "stamped_headers": list(task.stamps) or None,
        "stamps": task.stamps,
    }
    embed = {
        "callbacks": task.callbacks,
        "errbacks": task.errbacks,
        "chain": task.chain,
        "chord": task.chord,
    }
    return headers, [task.args, task.kwargs, embed]


def _protocol_1(task: TaskMessage) -> tuple[dict[str, Any], Any]:
    """Protocol 1 has every field in the body (TASK-022), and no `task` header (TASK-023)."""
    return {}, {
        **_shared_fields(task),
        "args": task.args,
        "kwargs": task.kwargs,
        "utc": True,
        "taskset": task.group_id,
        "callbacks": task.callbacks,
        "errbacks": task.errbacks,
        "chord": task.chord,
    }


def _is_in(shown: str, value: Any) -> bool:
    """As a whole word, since a hidden 123 is not shown by 12345."""
    text, start = repr(value), -1
    while (start := shown.find(text, start + 1)) >= 0:
        around = shown[max(start - 1, 0) : start] + shown[(end := start + len(text)) : end + 1]
        if not any(each.isalnum() or each == "." for each in around):
            return True
    return False


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value
