"""The options of a call, and the task message that they make."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from msgspec import Struct, structs

from celery_wire.errors import ConfigurationError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.routing import Exchange, Queue, Router, Send, merge_options
from celery_wire.protocol.task import TaskMessage, check_headers, write_task
from celery_wire.protocol.times import Duration, as_seconds, resolve_time


class SendOptions(TypedDict, total=False):
    """The options of `apply_async` and `send_task`."""

    task_id: str | None
    countdown: Duration | None
    eta: datetime | None
    expires: datetime | Duration | None
    queue: str | Queue | None
    exchange: str | Exchange | None
    routing_key: str | None
    priority: int | None
    time_limit: Duration | None
    soft_time_limit: Duration | None
    ignore_result: bool | None
    serializer: str | None
    compression: str | None
    headers: Mapping[str, Any] | None
    shadow: str | None
    argsrepr: str | None
    kwargsrepr: str | None
    # A signature, or a list of them.
    link: Any
    link_error: Any


# Options that become the field of the same name.
_COPIED = ("ignore_result", "shadow", "argsrepr", "kwargsrepr", "reply_to")
# Characters. A worker does not look for a much longer id in a large message.
_LONGEST_ID = 4096


def apply_options(task: TaskMessage, options: Mapping[str, Any], now: float) -> TaskMessage:
    """A copy of `task` with every option that is not None. `Router` handles the destination.

    A countdown or a lifetime becomes a time (LIFE-008, LIFE-016).
    """
    given = {name: value for name, value in options.items() if value is not None}
    changes = {name: given[name] for name in _COPIED if name in given} | {"sent_at": now}
    if "task_id" in given:
        changes["id"] = _identifier(given["task_id"])
    if "eta" in given and not isinstance(given["eta"], datetime | str):
        raise ConfigurationError(f"eta must be a datetime, not {given['eta']!r}: see countdown")
    for option, field in (("eta", "eta"), ("countdown", "eta"), ("expires", "expires")):
        if option in given:
            changes[field] = resolve_time(option, given[option], now)
    for option in ("time_limit", "soft_time_limit"):
        if option in given:
            changes[option] = check_seconds(option, given[option])
    if "priority" in given:
        changes["priority"] = _priority(given["priority"])
    if "serializer" in given:
        changes["serializer"] = encoding.serializer_name(given["serializer"])
    if "compression" in given:
        changes["compression"] = encoding.compression_named(given["compression"]).header
    if "headers" in given:
        changes["custom_headers"] = {**task.custom_headers, **given["headers"]}
    return structs.replace(task, **changes)


def check_seconds(option: str, value: object) -> float:
    seconds = as_seconds(value)
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ConfigurationError(f"{option} must be a positive number of seconds, not {value!r}")
    return seconds


def _identifier(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigurationError(f"task_id must be a string that is not empty, not {value!r}")
    if len(value) > _LONGEST_ID:
        raise ConfigurationError(f"task_id must have at most {_LONGEST_ID:,} characters")
    return value


def _priority(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value <= 255:
        raise ConfigurationError(f"priority must be an integer from 0 to 255, not {value!r}")
    return value


class MessageBuilder(Struct, frozen=True):
    """Turns calls into messages, with an app's routes and defaults."""

    router: Router
    origin: str
    protocol: int = 2
    serializer: str = "json"
    compression: str | None = None
    # The send options of each registered task.
    defaults: Mapping[str, Mapping[str, Any]] = {}
    # The app's own limits stand for those of whoever reads what it writes.
    limits: Limits = Limits()

    def options_for(self, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """A call's options, with the task's and then those of `task_routes` as defaults."""
        return self.router.options_for(name, merge_options(self.defaults.get(name, {}), options))

    def build_many(
        self,
        name: str,
        calls: Iterable[tuple[str, Sequence[Any], Mapping[str, Any]]],
        options: Mapping[str, Any],
        now: float,
        **fields: Any,
    ) -> list[tuple[TaskMessage, Send]]:
        """A message for each (id, args, kwargs). The option `task_id` replaces the id."""
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"a task's name must be a string, not {name!r}")
        options = self.options_for(name, options)
        plain = TaskMessage(
            id="",
            name=name,
            origin=self.origin,
            protocol=self.protocol,
            serializer=self.serializer,
            compression=self.compression,
            **fields,
        )
        template, route = apply_options(plain, options, now), self.router.route(options)
        built = []
        for task_id, args, kwargs in calls:
            if not isinstance(args, list | tuple):
                raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}")
            if kwargs != {} and not (
                isinstance(kwargs, Mapping) and all(isinstance(k, str) for k in kwargs)
            ):
                raise TypeError("kwargs must be a mapping whose keys are strings")
            task = structs.replace(
                template, id=template.id or task_id, args=list(args), kwargs=dict(kwargs)
            )
            built.append((task, Send(route, write_task(task, self.limits))))
        if built:  # The others' headers differ only in their ids and in short display text.
            check_headers(built[0][1].message)
        return built
