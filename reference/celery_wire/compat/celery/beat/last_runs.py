"""Sharing the last runs of a scheduler that keeps them in memory or in a local file."""

import time
from datetime import UTC, datetime
from typing import Any

from celery_wire.compat.celery.beat.identity import entry_id
from celery_wire.protocol.safety import beat_state
from celery_wire.protocol.safety.beat_state import BeatState, EntryId

# A datetime has only microseconds.
_PRECISION = 1e-5


class LastRuns:
    """Reconciles one scheduler's entries with the state on the broker."""

    def __init__(self, celery: Any, scheduler: Any) -> None:
        self._celery = celery
        self._scheduler = scheduler
        # By name: the task and the schedule that the id was made for, and the id.
        self._ids: dict[str, tuple[Any, Any, EntryId]] = {}

    def merge(self, stored: BeatState) -> BeatState:
        """Give each entry its latest run, by any beat, and return the state that has them all."""
        state, now = dict(stored), time.time()
        for entry in list(self._scheduler.schedule.values()):
            key, own = self._id(entry), _timestamp(entry.last_run_at)
            known = beat_state.entry_state(state, key)
            # An entry that has never run has the time at which this scheduler first saw it.
            is_sent = bool(entry.total_run_count) and (not known or own > known.last + _PRECISION)
            last = known.last if known and not is_sent else own
            state[key.name] = beat_state.with_entry(state, key, last, is_sent, now)
            reached = beat_state.entry_state(state, key)
            if reached and abs(reached.last - own) > _PRECISION:
                entry.last_run_at = _datetime(reached.last, like=entry.default_now())
                self._scheduler._heap = None
        return beat_state.without_unused(state, now)

    def _id(self, entry: Any) -> EntryId:
        known = self._ids.get(entry.name)
        if not known or known[0] != entry.task or not _is_same(known[1], entry.schedule):
            known = entry.task, entry.schedule, entry_id(self._celery, entry)
            self._ids[entry.name] = known
        return known[2]


def _is_same(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


def _timestamp(moment: datetime) -> float:
    """Celery takes a time without a zone for UTC."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _datetime(timestamp: float, like: datetime) -> datetime:
    moment = datetime.fromtimestamp(timestamp, like.tzinfo or UTC)
    return moment if like.tzinfo else moment.replace(tzinfo=None)
