"""What makes two entries, or two stores of entries, the same to a Celery app's beats."""

import sys
from contextlib import suppress
from typing import Any

from celery import schedules

from celery_wire.beat.identity import digest, stable_repr
from celery_wire.brokers.urls import redact
from celery_wire.compat.celery.beat.schedulers import comes_from
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.routing import DESTINATION_OPTIONS
from celery_wire.protocol.safety.beat_state import EntryId
from celery_wire.protocol.schedules import crontab, read_schedule

# For each field of a crontab, how many values `*` stands for.
_CRON_FIELDS = {"minute": 60, "hour": 24, "day_of_week": 7, "day_of_month": 31, "month_of_year": 12}


def entry_id(celery: Any, entry: Any) -> EntryId:
    """Call it before the entry is first sent, as that can add headers to it."""
    args, kwargs = list(entry.args or ()), dict(entry.kwargs or {})
    headers = dict(entry.options.get("headers") or {})
    call = [entry.task, args, kwargs, headers, *_destination(celery, entry)]
    schedule = schedule_text(entry.schedule, str(celery.conf.timezone or "UTC"))
    return EntryId(str(entry.name), digest([call]), schedule)


def schedule_text(schedule: Any, zone: str) -> str:
    """An interval or a crontab has the text of a native one, which release 0.1 stored for it."""
    with suppress(ConfigurationError, AttributeError):
        if isinstance(schedule, schedules.crontab):
            values = {name: sorted(getattr(schedule, name)) for name in _CRON_FIELDS}
            fields = {
                name: "*" if len(values[name]) == count else ",".join(map(str, values[name]))
                for name, count in _CRON_FIELDS.items()
            }
            return str(read_schedule(crontab(**fields), zone))
        if type(schedule) is schedules.schedule:
            text = str(read_schedule(schedule.run_every, zone))
            return f"{text}, relative" if schedule.relative else text
    try:
        return stable_repr(schedule)
    except Exception:  # A subclass may lack what the `__repr__` that it inherits needs.
        return type(schedule).__qualname__


def store_id(celery: Any, kind: Any) -> str:
    """Tells apart the apps of one name whose schedulers have stores of their own."""
    parts = [kind.__module__, kind.__qualname__, celery.conf.task_default_queue]
    if comes_from(kind, "redbeat"):
        conf = sys.modules["redbeat.schedulers"].ensure_conf(celery)
        parts += [redact(conf.redis_url), conf.key_prefix]
    elif (django := sys.modules.get("django.conf")) and django.settings.configured:
        database = django.settings.DATABASES.get("default", {})
        parts += [str(database.get(name) or "") for name in ("HOST", "PORT", "NAME")]
    return digest(parts)


def _destination(celery: Any, entry: Any) -> list[str]:
    task = celery.tasks.get(entry.task)
    options = {
        name: value
        for name in DESTINATION_OPTIONS
        if (value := entry.options.get(name) or getattr(task, name, None))
    }
    with suppress(Exception):  # The scheduler reports that when it sends the entry.
        options = celery.amqp.router.route(options, entry.task, entry.args, entry.kwargs, task)
    values = (options.get(name) or "" for name in ("queue", "exchange", "routing_key"))
    return [str(getattr(value, "name", value)) for value in values]
