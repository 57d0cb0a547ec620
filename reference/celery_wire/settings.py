"""Every setting, typed and checked in one place. docs/settings.md describes them."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, NoReturn

import msgspec
from msgspec import Meta, Struct

from celery_wire.errors import ConfigurationError
from celery_wire.left_out import OPTIONS, SETTINGS, left_out
from celery_wire.protocol import encoding
from celery_wire.protocol.options import SendOptions
from celery_wire.protocol.routing import Queue
from celery_wire.protocol.safety.kept import Retention
from celery_wire.protocol.times import as_seconds

Seconds = Annotated[float, Meta(gt=0, lt=2**32)]
Positive = Annotated[int, Meta(gt=0)]
Name = Annotated[str, Meta(min_length=1)]

_ENVIRONMENT = {"broker_url": "CELERY_BROKER_URL", "result_backend": "CELERY_RESULT_BACKEND"}
_PREFIX = "CELERY_WIRE_"
_OF_A_SERVICE = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$")


@left_out(
    update="use app.configure(name=value)",
    get="read the attribute of that name",
    humanize="use `celery-wire inspect conf`",
)
class Settings(Struct, frozen=True, kw_only=True):
    """An app's settings, which `app.conf` holds."""

    include: tuple[Name, ...] = ()

    broker_url: str | None = None
    broker_write_url: str | None = None
    broker_key_prefix: str = ""
    broker_timeout: Seconds = 5.0
    broker_startup_timeout: Seconds = 10.0
    visibility_timeout: Seconds = 3600.0
    control_exchange: Name = "celery"
    event_exchange: Name = "celeryev"

    redis_priority_steps: Annotated[tuple[int, ...], Meta(min_length=1)] = (0, 3, 6, 9)
    redis_separator: Name = "\x06\x16"
    redis_queue_order: Literal["round_robin", "priority", "sorted"] = "round_robin"
    redis_unacked_key: Name = "unacked"
    redis_unacked_index_key: Name = "unacked_index"
    redis_fanout_prefix: str = "/{db}."
    redis_fanout_patterns: bool = True

    result_backend: str | None = None
    result_key_prefix: str = ""
    result_expires: Positive | None = 86400
    result_serializer: str = "json"

    accept_content: tuple[str, ...] = ("json", "msgpack")
    max_body_size: Positive = 64 * 2**20
    # Python's own decoders give up at about a thousand levels.
    max_body_depth: Annotated[int, Meta(ge=10, le=800)] = 200

    task_protocol: Literal[1, 2] = 2
    task_serializer: str = "json"
    task_compression: str | None = None
    task_default_queue: Name = "celery"
    task_queues: tuple[Queue, ...] = ()
    task_routes: dict[str, dict[str, Any]] = {}
    task_acks_late: bool = True
    task_ignore_result: bool = False
    task_track_started: bool = False
    task_time_limit: Seconds | None = None
    task_soft_time_limit: Seconds | None = None
    task_max_attempts: Positive = 3
    task_send_sent_event: bool = False
    task_keep_failed: bool = True

    failed_max_age: Seconds = 7 * 86400.0
    failed_max_count: Positive = 10_000
    failed_max_bytes: Positive = 64 * 2**20

    beat_schedule: dict[str, dict[str, Any]] = {}
    timezone: str = "UTC"

    dashboard_token: Name | None = None

    worker_pool: Literal["prefork", "threads", "solo", "gevent"] = "prefork"
    worker_async_concurrency: Positive = 100
    worker_max_tasks_per_child: Positive | None = None
    worker_max_memory_per_child: Positive | None = None
    worker_health_file: str | None = None
    worker_http: str | None = None
    worker_concurrency: Positive | None = None
    worker_prefetch_multiplier: Positive | None = None
    worker_send_task_events: bool = False
    worker_pool_restarts: bool = False

    @property
    def limits(self) -> encoding.Limits:
        return encoding.Limits(
            frozenset(self.accept_content), self.max_body_size, self.max_body_depth
        )

    @property
    def retention(self) -> Retention:
        return Retention(self.failed_max_age, self.failed_max_count, self.failed_max_bytes)

    def __repr__(self) -> str:
        return "Settings(...)"  # The URLs hold passwords.


def _refuse_change(_: Settings, name: str, value: object) -> NoReturn:
    raise AttributeError(f"app.conf is read-only: use app.configure({name}=...)")


# msgspec replaces one that the class itself defines.
Settings.__setattr__ = _refuse_change  # type: ignore[method-assign, assignment]


def load_settings(given: Mapping[str, Any]) -> Settings:
    """Check the settings that were given, and take the others from the environment or defaults."""
    check_names("setting", given, Settings.__struct_fields__)
    values = _from_environment() | {
        name: as_seconds(value)
        for name, value in given.items()
        if value is not None or name not in _ENVIRONMENT
    }
    for name, variable in _ENVIRONMENT.items():
        values[name] = values.get(name) or os.environ.get(variable) or None
    if isinstance(routes := values.get("task_routes"), Mapping):
        values["task_routes"] = {
            glob: {"queue": route} if isinstance(route, str) else route
            for glob, route in routes.items()
        }
    try:
        # msgspec checks plain values, but would accept a Queue object without checking its fields.
        values["task_queues"] = msgspec.to_builtins(values.get("task_queues") or ())
        settings = msgspec.convert(values, Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigurationError(f"invalid setting: {error}") from None
    for route in settings.task_routes.values():
        check_names("route option", route, SendOptions.__annotations__)
    if settings.task_compression:
        encoding.compression_named(settings.task_compression)
    return msgspec.structs.replace(
        settings,
        accept_content=tuple(map(encoding.serializer_name, settings.accept_content)),
        task_serializer=encoding.serializer_name(settings.task_serializer),
        result_serializer=encoding.serializer_name(settings.result_serializer),
    )


def _from_environment() -> dict[str, Any]:
    """CELERY_WIRE_TASK_TIME_LIMIT=30 and the like. Lists and mappings are given as JSON."""
    types = {_PREFIX + f.name.upper(): f for f in msgspec.structs.fields(Settings)}
    given = {name: text for name, text in os.environ.items() if name.startswith(_PREFIX) and text}
    # Kubernetes sets these for each Service whose name starts with celery-wire.
    given = {k: v for k, v in given.items() if k in types or not _OF_A_SERVICE.search(k)}
    check_names("environment variable", given, types)
    values = {}
    for variable, text in given.items():
        try:
            field = types[variable]
            values[field.name] = (
                msgspec.json.decode(text)
                if text[0] in "[{"
                else msgspec.convert(text, field.type, strict=False)
            )
        except msgspec.DecodeError as error:
            raise ConfigurationError(f"invalid {variable}: {error}") from None
    return values


def check_names(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise ConfigurationError for the first unknown name, and suggest a similar one."""
    for name in given:
        if name not in known:
            if advice := (SETTINGS if kind == "setting" else OPTIONS).get(name):
                raise ConfigurationError(f"there is no {kind} {name}: {advice}")
            close = difflib.get_close_matches(name, known, n=1)
            hint = f": did you mean {close[0]!r}?" if close else ""
            raise ConfigurationError(f"unknown {kind} {name!r}{hint}")
