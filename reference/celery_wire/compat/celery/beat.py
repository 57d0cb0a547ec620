"""A Celery app's schedule, in our terms."""

from collections.abc import Iterator
from typing import Any

from celery import schedules

from celery_wire.protocol.options import SendOptions
from celery_wire.protocol.schedules import crontab

# For each field of a crontab, how many values `*` stands for.
_CRON_FIELDS = {"minute": 60, "hour": 24, "day_of_week": 7, "day_of_month": 31, "month_of_year": 12}


def periodic_entries(celery: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = dict(celery.conf.beat_schedule or {})
    if celery.conf.result_expires and not celery.backend.supports_autoexpire:
        nightly = {"task": "celery.backend_cleanup", "schedule": schedules.crontab("0", "4")}
        entries.setdefault("celery.backend_cleanup", nightly)
    for name, entry in entries.items():
        options = entry.get("options") or {}
        schedule = schedules.maybe_schedule(entry.get("schedule"), entry.get("relative", False))
        yield (
            name,
            {
                "task": entry.get("task"),
                "schedule": _schedule(schedule),
                "args": entry.get("args"),
                "kwargs": entry.get("kwargs"),
                "options": {k: v for k, v in options.items() if k in SendOptions.__annotations__},
            },
        )


def _schedule(given: Any) -> Any:
    """A kind that we do not have is passed on, for beat to refuse by name."""
    if isinstance(given, schedules.crontab):
        values = {name: sorted(getattr(given, name)) for name in _CRON_FIELDS}
        return crontab(
            **{
                name: "*" if len(values[name]) == count else ",".join(map(str, values[name]))
                for name, count in _CRON_FIELDS.items()
            }
        )
    return given.run_every if type(given) is schedules.schedule and not given.relative else given
