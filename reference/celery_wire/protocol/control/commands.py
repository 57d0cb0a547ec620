"""The arguments of each control command. The fields are in the order of the command line."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from celery_wire.protocol.text import id_as_text

Name = Annotated[str, Meta(min_length=1)]
Ids = list[Name] | Name
# Celery's command line sends a list of "name=value".
Stamps = dict[str, Any] | list[str]
Signal = str | int | None
Seconds = Annotated[float, Meta(ge=0, lt=2**32)] | None
# Enough for any machine, but it stops a mistyped number from forking without bound.
MOST_PROCESSES = 1024
Processes = Annotated[int, Meta(ge=0, le=MOST_PROCESSES)]


class Arguments(Struct, frozen=True):
    """The base of all arguments, and those of a command that takes none.

    Unknown ones are ignored.
    """


class Revoke(Arguments, frozen=True):
    """The arguments of `revoke`."""

    task_id: Ids
    terminate: bool | None = False
    signal: Signal = None


class Terminate(Arguments, frozen=True):
    """The arguments of `terminate`."""

    signal: Signal
    task_id: Ids


class RevokeByStamps(Arguments, frozen=True):
    """The arguments of `revoke_by_stamped_headers`."""

    headers: Stamps
    terminate: bool | None = False
    signal: Signal = None


class RateLimit(Arguments, frozen=True):
    """The arguments of `rate_limit`."""

    task_name: str
    rate_limit: str | float | None


class TimeLimit(Arguments, frozen=True):
    """The arguments of `time_limit`."""

    task_name: str
    soft: Seconds = None
    hard: Seconds = None


class AddConsumer(Arguments, frozen=True):
    """The arguments of `add_consumer`."""

    queue: Name
    exchange: str | None = None
    exchange_type: Literal["direct", "topic", "fanout"] | None = None
    routing_key: str | None = None


class CancelConsumer(Arguments, frozen=True):
    """The arguments of `cancel_consumer`."""

    queue: Name


class Pause(Arguments, frozen=True):
    """The arguments of our own command, with which a pause that is on record takes effect."""

    queue: Name
    paused: bool


class Resize(Arguments, frozen=True):
    """The arguments of `pool_grow` and `pool_shrink`."""

    n: Processes = 1


class PoolRestart(Arguments, frozen=True):
    """The arguments of `pool_restart`."""

    modules: list[Name] | None = None
    reload: bool | None = False


class Autoscale(Arguments, frozen=True):
    """The arguments of `autoscale`."""

    max: Processes | None = None
    min: Processes | None = None


class Listing(Arguments, frozen=True):
    """The arguments of `active`, `reserved` and `scheduled`."""

    safe: bool | None = False


class Registered(Arguments, frozen=True):
    """The arguments of `registered`."""

    taskinfoitems: list[str] | None = None


class QueryTask(Arguments, frozen=True):
    """The arguments of `query_task`."""

    ids: Ids
    safe: bool | None = False


class Hello(Arguments, frozen=True):
    """The arguments of `hello`."""

    from_node: str
    # Up to Celery 5.6 the ids are the keys of an object (CTRL-042).
    revoked: list[Any] | dict[str, Any] | None = None


CONTROL: dict[str, type[Arguments]] = {
    "revoke": Revoke,
    "terminate": Terminate,
    "revoke_by_stamped_headers": RevokeByStamps,
    "rate_limit": RateLimit,
    "time_limit": TimeLimit,
    "add_consumer": AddConsumer,
    "cancel_consumer": CancelConsumer,
    "pool_grow": Resize,
    "pool_shrink": Resize,
    "pool_restart": PoolRestart,
    "autoscale": Autoscale,
    "enable_events": Arguments,
    "disable_events": Arguments,
    "heartbeat": Arguments,
    "shutdown": Arguments,
}
INSPECT: dict[str, type[Arguments]] = {
    "ping": Arguments,
    "active": Listing,
    "reserved": Listing,
    "scheduled": Listing,
    "revoked": Arguments,
    "registered": Registered,
    "stats": Arguments,
    "active_queues": Arguments,
    "query_task": QueryTask,
    "conf": Arguments,
    "report": Arguments,
    "clock": Arguments,
    "hello": Hello,
}
# Celery's workers would log an error for it, so it is addressed to a name that only ours take.
PAUSE, OUR_WORKERS = "celery-wire.pause", "celery-wire@*"
_TAKE_IDS = ("revoke", "terminate", "query_task")


def read_arguments(method: str, given: Any, kind: type[Struct]) -> Any:
    """Convert a request's arguments. Raises TypeError if one is missing or invalid (CTRL-006)."""
    for name in ("task_id", "ids") if method in _TAKE_IDS and isinstance(given, dict) else ():
        if name in given:
            given = given | {name: list(map(id_as_text, listed(given[name])))}
    try:
        return msgspec.convert(given or {}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise TypeError(f"invalid arguments for {method}: {error}") from None


def listed(value: Any) -> list[Any]:
    """The value as a list. Many arguments can be either one value or a list of values."""
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def stamp_values(headers: Stamps) -> dict[str, list[Any]]:
    """The values of each stamp, from either form of the argument `headers` (CTRL-039)."""
    if isinstance(headers, dict):
        return {name: listed(values) for name, values in headers.items()}
    stamps: dict[str, list[Any]] = {}
    for pair in headers:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"a stamp must be given as name=value, not {pair!r}")
        stamps.setdefault(name, []).append(value)
    return stamps


def seconds_between_starts(rate_limit: str | float | None) -> float:
    """Read a rate limit such as "10/m", or a number of starts a second. Returns 0 for no limit."""
    count, _, unit = str(rate_limit or 0).partition("/")
    try:
        rate = float(count) / {"s": 1, "m": 60, "h": 3600}[unit.strip() or "s"]
    except (ValueError, KeyError):
        rate = -1
    if rate != 0 and not 1e-9 < rate < 1e9:
        raise ValueError(f"a rate limit looks like 10/s, 10/m or 10/h, not {rate_limit!r}")
    return 1 / rate if rate else 0.0
