"""The options of `@app.task`."""

import inspect
import random
from collections.abc import Mapping
from typing import Any, TypedDict, cast

from celery_wire.errors import ConfigurationError
from celery_wire.protocol.control.commands import seconds_between_starts
from celery_wire.protocol.options import check_seconds
from celery_wire.protocol.routing import Exchange, Queue
from celery_wire.protocol.schedules import crontab
from celery_wire.protocol.times import Duration, as_seconds
from celery_wire.settings import check_names


class TaskOptions(TypedDict, total=False):
    """The keyword arguments that `@app.task` accepts."""

    name: str
    # A subclass of Task.
    base: type[Any]
    acks_late: bool
    track_started: bool
    ignore_result: bool
    time_limit: Duration | None
    soft_time_limit: Duration | None
    rate_limit: str | float | None
    keep_failed: bool
    validate: bool

    # Makes it a periodic task.
    schedule: Duration | str | crontab
    catch_up: bool

    max_retries: int | None
    default_retry_delay: Duration
    autoretry_for: tuple[type[Exception], ...]
    dont_autoretry_for: tuple[type[Exception], ...]
    retry_kwargs: Mapping[str, Any]
    retry_backoff: bool | Duration
    retry_backoff_max: Duration
    retry_jitter: bool

    queue: str | Queue
    exchange: str | Exchange
    routing_key: str
    priority: int
    expires: Duration
    serializer: str
    compression: str


def check_task_options(options: Mapping[str, Any]) -> None:
    """Raise ConfigurationError for an unknown option, or a value that cannot be used."""
    check_names("task option", options, TaskOptions.__annotations__)
    for name in ("time_limit", "soft_time_limit"):
        if options.get(name) is not None:
            check_seconds(name, options[name])
    # Or the mistake would show only when the task fails, in place of the task's own exception.
    for name in ("default_retry_delay", "retry_backoff", "retry_backoff_max"):
        if not isinstance(as_seconds(options.get(name)), int | float | None):
            raise ConfigurationError(f"{name} must be a number of seconds, not {options[name]!r}")
    if not isinstance(limit := options.get("max_retries"), int | float | None):
        raise ConfigurationError(f"max_retries must be a number or None, not {limit!r}")
    try:
        seconds_between_starts(options.get("rate_limit"))
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    for name in ("autoretry_for", "dont_autoretry_for"):
        kinds = options.get(name, ())
        if not isinstance(kinds, tuple | list) or not all(
            isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds
        ):
            raise ConfigurationError(f"{name} must be a tuple of exception classes, not {kinds!r}")


def options_of_class(base: type) -> TaskOptions:
    """The options that a task's base class has as attributes."""
    names = TaskOptions.__annotations__.keys() - {"name", "base"}
    found = {name: getattr(base, name) for name in names if hasattr(base, name)}
    options = {name: value for name, value in found.items() if not _is_code(value)}
    check_task_options(options)
    return cast(TaskOptions, options)


def _is_code(attribute: object) -> bool:
    return isinstance(attribute, property) or inspect.isroutine(attribute)


def backoff(options: TaskOptions, retries: int) -> float | None:
    """The seconds until an automatic retry, or None without `retry_backoff`.

    The delay doubles with each retry, up to a maximum. With jitter, it is a random part of that.
    """
    if not (first := options.get("retry_backoff")):
        return None
    most = options.get("retry_backoff_max")
    doubled = as_seconds(first) * 2.0 ** min(retries, 64)
    longest = min(doubled, 600 if most is None else as_seconds(most))
    return random.uniform(0, longest) if options.get("retry_jitter", True) else longest
