"""Finding, making and discarding a Celery app's scheduler."""

import logging
import shelve
import sys
from multiprocessing.util import Finalize
from types import SimpleNamespace
from typing import Any

from celery import beat
from celery.utils.imports import load_extension_class_names, symbol_by_name

from celery_wire.beat.base import BeatOptions
from celery_wire.compat.celery.beat.schedule_file import ScheduleFile
from celery_wire.errors import ConfigurationError

logger = logging.getLogger(__name__)


def scheduler_class(celery: Any, options: BeatOptions) -> Any:
    name = options.scheduler or celery.conf.beat_scheduler or beat.PersistentScheduler
    try:
        return symbol_by_name(name, dict(load_extension_class_names("celery.beat_schedulers")))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"cannot load the scheduler {name!r}: {error}") from None


def has_own_store(kind: Any) -> bool:
    """Whether its entries come from a store that replicas share, and not from memory or a file."""
    local = beat.Scheduler.schedule, beat.PersistentScheduler.schedule
    return getattr(kind, "schedule", None) not in local


def comes_from(kind: Any, package: str) -> bool:
    return any(base.__module__.partition(".")[0] == package for base in kind.__mro__)


def make_service(celery: Any, kind: Any, options: BeatOptions, is_read_only: bool = False) -> Any:
    """A `celery.beat.Service`. It makes its scheduler when that is first used."""
    if getattr(kind, "persistence", None) is shelve:
        persistence = SimpleNamespace(open=lambda path, **_: ScheduleFile(path, is_read_only))
        names = {"persistence": persistence, "__module__": kind.__module__}
        kind = type(kind.__name__, (kind,), names)
    arguments = {"max_interval": options.max_interval, "scheduler_cls": kind}
    if hasattr(beat, "BeatPidbox"):  # Since Celery 5.7.
        remote_control = False if options.is_embedded else options.remote_control
        arguments |= {"remote_control": remote_control, "hostname": options.hostname}
    elif options.remote_control:
        raise ConfigurationError("--enable-remote-control needs Celery 5.7")
    return celery.Beat.Service(app=celery, schedule_filename=options.schedule_filename, **arguments)


def keep_last_runs_current(scheduler: Any) -> None:
    """django-celery-beat notes a run in its heap of due times, but not in its schedule's entry.

    If the schedule changes within a tick, it builds the heap again from those entries, and would
    send the task a second time.
    """
    reserve = scheduler.reserve

    def reserve_and_note(entry: Any) -> Any:
        following = reserve(entry)
        if known := scheduler._schedule.get(following.name):
            known.last_run_at = following.last_run_at
        return following

    scheduler.reserve = reserve_and_note


def save(scheduler: Any) -> bool:
    """Have it write its last runs to its store, and return whether that has worked."""
    is_django = comes_from(type(scheduler), "django_celery_beat")
    unsaved = set(scheduler._dirty) if is_django else set()
    try:
        scheduler._do_sync()
    except Exception:
        logger.exception("Beat could not save its schedule")
    else:
        # django-celery-beat only logs a database error, and forgets the entry that it was saving.
        connections = sys.modules["django.db"].connections.all() if unsaved else ()
        if not any(connection.errors_occurred for connection in connections):
            return True
    if unsaved:
        scheduler._dirty |= unsaved
    return False


def close(scheduler: Any, saving: bool) -> None:
    """Without `saving` it stores nothing, as another beat may have stored later runs."""
    if not saving:
        scheduler.sync = lambda: None
    for value in vars(scheduler).values():
        if isinstance(value, Finalize):  # django-celery-beat would save again at exit.
            value.cancel()
    try:
        scheduler.close()
        if connection := vars(scheduler).pop("connection", None):  # Before Celery 5.7.
            connection.release()
    except Exception as error:
        logger.warning("Beat could not close its scheduler: %r", error)
