"""Hiding what may be secret in settings, and in workers' answers."""

import re
from typing import Any

from celery_wire.brokers.urls import redact

MASK = "********"
_SECRET_NAME = re.compile(r"(?i)pass|secret|token|auth|credential|signature|(?<!routing_)key$")
# The name that an entry gets from `add_periodic_task` is its call, with the arguments.
_CALL = re.compile(r"(?s)([^\s(]+)\(.+")


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: MASK
            if _SECRET_NAME.search(str(name)) and not isinstance(inner, dict)
            else masked(inner)
            for name, inner in without_beat_arguments(value).items()
        }
    if isinstance(value, list | tuple):
        return [masked(inner) for inner in value]
    return redact(value) if isinstance(value, str) and "://" in value else value


def without_beat_arguments(settings: dict[Any, Any]) -> dict[Any, Any]:
    """Nothing says which of a periodic task's arguments are secret, so none is shown."""
    return {
        name: _entries(value) if _is_schedule(name) and isinstance(value, dict) else value
        for name, value in settings.items()
    }


def entry_name(name: str) -> str:
    call = _CALL.fullmatch(name)
    return f"{call[1]}(...)" if call and not name.endswith("()") else name


def _is_schedule(setting: object) -> bool:
    """Under any of its names, such as CELERY_BEAT_SCHEDULE and CELERYBEAT_SCHEDULE."""
    return str(setting).lower().endswith("beat_schedule")


def _entries(entries: dict[Any, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for number, (given, entry) in enumerate(entries.items(), 1):
        name = entry_name(str(given))
        shown[f"{name} {number}" if name in shown else name] = _entry(entry)
    return shown


def _entry(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return MASK
    hidden: dict[str, Any] = {name: MASK for name in ("args", "kwargs") if entry.get(name)}
    if isinstance(task := entry.get("task"), str):
        hidden["task"] = entry_name(task)
    elif task is not None:  # A signature, which has arguments of its own.
        hidden["task"] = task.get("task", MASK) if isinstance(task, dict) else MASK
    if isinstance(options := entry.get("options"), dict):
        nested = options.keys() & {"headers", "link", "link_error", "chain", "chord"}
        hidden["options"] = options | dict.fromkeys(nested, MASK)
    return entry | hidden
