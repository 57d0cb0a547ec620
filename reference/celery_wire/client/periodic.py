"""Collects an app's periodic tasks from task options, `beat_schedule` and `add_periodic_task`."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from celery_wire.client.app import App
from celery_wire.client.canvas import Signature
from celery_wire.client.publishing import plan_workflow
from celery_wire.errors import CeleryWireError, ConfigurationError
from celery_wire.protocol.schedules import Schedule, read_schedule
from celery_wire.settings import check_names

_ENTRY_KEYS = ("task", "schedule", "args", "kwargs", "options", "catch_up")


class Entry(Struct, frozen=True):
    """One periodic task: what beat sends, and when."""

    name: str
    schedule: Schedule
    signature: Signature
    catch_up: bool


def periodic_entries(app: App) -> list[Entry]:
    """All the app's entries. Raises ConfigurationError, naming any that could never be sent."""
    on_tasks = {
        name: {"task": name, **{k: v for k, v in task.options.items() if k in _ENTRY_KEYS}}
        for name, task in app.tasks.items()
        if "schedule" in task.options
    }
    entries: dict[str, Entry] = {}
    for name, fields in (*on_tasks.items(), *app.conf.beat_schedule.items(), *app.periodic):
        try:
            if name in entries:
                raise ConfigurationError("another entry has this name")
            entries[name] = _entry(app, name, fields)
        except (CeleryWireError, TypeError, ValueError) as error:
            raise ConfigurationError(f"periodic task {name!r}: {error}") from None
    return list(entries.values())


def _entry(app: App, name: str, fields: Mapping[str, Any]) -> Entry:
    check_names("key", fields, _ENTRY_KEYS)
    if not isinstance(task := fields.get("task"), str | Signature):
        raise ConfigurationError(f"`task` must be a task's name or a signature, not {task!r}")
    signature = app.signature(task).clone(fields.get("args") or (), fields.get("kwargs"))
    signature.set(**fields.get("options") or {})
    schedule = read_schedule(fields.get("schedule"), app.conf.timezone)
    if known := app.tasks.get(signature.task):
        known.check_arguments(signature.args, signature.kwargs)
    plan_workflow(app, signature.__json__(), replies=False)
    return Entry(name, schedule, signature, bool(fields.get("catch_up", True)))
