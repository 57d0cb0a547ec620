"""The last and the next run of each entry of a Celery app's scheduler."""

import sys
import time
from datetime import UTC, datetime
from typing import Any

from celery import beat

from celery_wire.beat.base import BeatOptions, NextRun
from celery_wire.beat.listing import last_run, peek_state
from celery_wire.client.app import App
from celery_wire.compat.celery.beat import schedulers
from celery_wire.compat.celery.beat.identity import entry_id, schedule_text
from celery_wire.compat.celery.beat.last_runs import LastRuns
from celery_wire.protocol.safety.beat_state import BeatState


def next_runs(celery: Any, app: App, kind: Any, options: BeatOptions) -> list[NextRun]:
    service = schedulers.make_service(celery, kind, options, is_read_only=True)
    read = next((r for name, r in _READERS.items() if schedulers.comes_from(kind, name)), None)
    # Unless they are lazy, these two write `beat_schedule` to their store.
    scheduler = service.get_scheduler(lazy=bool(read))
    try:
        state = None
        if not schedulers.has_own_store(kind):
            state = LastRuns(celery, scheduler).merge(peek_state(app))
        entries = read(scheduler) if read else list(scheduler.schedule.values())
        if read:
            stored = {entry.name for entry in entries}
            entries += [
                beat.ScheduleEntry(**_known_fields(fields), name=name, app=celery)
                for name, fields in celery.conf.beat_schedule.items()
                if name not in stored
            ]
        return [_next_run(celery, entry, state) for entry in entries if _is_enabled(entry)]
    finally:
        schedulers.close(scheduler, saving=False)
        if read is _in_django:  # The dashboard asks again later, when a connection may have died.
            sys.modules["django.db"].connections.close_all()


def _in_django(scheduler: Any) -> list[Any]:
    return [scheduler.Entry(model, app=scheduler.app) for model in scheduler.Model.objects.all()]


def _in_redbeat(scheduler: Any) -> list[Any]:
    celery = scheduler.app
    client = sys.modules["redbeat.schedulers"].get_redis(celery)
    keys = client.zrange(celery.redbeat_conf.schedule_key, 0, -1)
    return [scheduler.Entry.from_key(key, app=celery) for key in keys if client.exists(key)]


# By package. The `schedule` of these schedulers has only the entries that are due soon.
_READERS = {"django_celery_beat": _in_django, "redbeat": _in_redbeat}


def _known_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in ("task", "schedule", "relative") if name in fields}


def _is_enabled(entry: Any) -> bool:
    return bool(getattr(getattr(entry, "model", entry), "enabled", True))


def _last_run(celery: Any, entry: Any, state: BeatState | None) -> datetime | None:
    if state is not None:
        return last_run(state, entry_id(celery, entry), celery.timezone)
    # An entry that has never run has the time at which its scheduler first saw it.
    last: datetime | None = entry.last_run_at if entry.total_run_count else None
    return last and last.replace(tzinfo=last.tzinfo or UTC).astimezone(celery.timezone)


def _next_run(celery: Any, entry: Any, state: BeatState | None) -> NextRun:
    last = _last_run(celery, entry, state)
    is_due, seconds = entry.is_due()
    when: datetime | None = None
    if is_due or seconds is not None:
        # To the nearest second, or a run at 8:00 could show as 7:59:59.
        moment = time.time() + (0 if is_due else seconds)
        when = datetime.fromtimestamp(round(moment), celery.timezone)
    zone = str(getattr(entry.schedule, "tz", None) or celery.timezone)
    schedule = schedule_text(entry.schedule, zone)
    return NextRun(str(entry.name), str(entry.task), schedule, when, last)
