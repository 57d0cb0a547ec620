"""Rate limits that delay no other task (SAFE-018).

A task that must wait is given a start time, and is parked on the broker until then. The time
travels in a header, so the worker keeps nothing for each waiting task.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from celery_wire.protocol.headers import START_AT_HEADER
from celery_wire.worker.core.state import Claim, ParkUntil

# A wait of up to this many seconds is spent in the worker, since parking is no more exact.
_SHORT_WAIT = 0.5
# A parked task returns early, in case its limit has been changed: after this many seconds, or
# later if many are ahead of it, so that a long backlog is not parked over and over.
_RECHECK = 2.0
_RECHECK_FOR_EACH_AHEAD = 0.5
# Late starts delay all that follow, and every overdue task competes for the next start. To keep
# those few, a task that is more than this many intervals late gets a new time, behind the rest.
_MOST_INTERVALS_LATE = 10


@dataclass(slots=True)
class _Schedule:
    """The starts of the tasks of one name."""

    interval: float = 0.0
    next_start: float = -math.inf
    # The first time that has not been given to any task.
    end: float = 0.0


class RateLimiter:
    """Spaces the starts of each rate-limited task evenly."""

    def __init__(self) -> None:
        self._schedules: defaultdict[str, _Schedule] = defaultdict(_Schedule)

    def wait(self, claim: Claim, interval: float, now: float) -> ParkUntil | float | None:
        """None if the task may start now. Otherwise how to park it, or when to ask again."""
        if not interval:
            self._schedules.pop(claim.task.name, None)
            return None
        schedule = self._schedules[claim.task.name]
        if schedule.interval != interval:
            # The new interval counts from the latest start.
            schedule.next_start += interval - schedule.interval
            schedule.interval, schedule.end = interval, 0.0
        # The clock may have been set back.
        schedule.next_start = min(schedule.next_start, now + interval)
        start_at = claim.start_at or _start_at_in_header(claim, schedule, now)
        if start_at is None or schedule.next_start > max(
            start_at + _MOST_INTERVALS_LATE * interval, now + _SHORT_WAIT
        ):
            start_at = max(schedule.end, schedule.next_start, now)
            schedule.end = start_at + interval
        claim.start_at = start_at
        start = max(start_at, schedule.next_start)
        if start <= now:
            # Counting from the planned start, if that is just past, keeps delays from adding up.
            schedule.next_start = max(start, now - min(interval, 0.01)) + interval
            return None
        if start - now <= _SHORT_WAIT:
            return start
        recheck = max(_RECHECK, (start - now) / interval * _RECHECK_FOR_EACH_AHEAD)
        until = min(start - _SHORT_WAIT / 2, now + recheck)
        return ParkUntil(until, {START_AT_HEADER: [start_at, interval]})


def _start_at_in_header(claim: Claim, schedule: _Schedule, now: float) -> float | None:
    header: Any = claim.delivery.message.headers.get(START_AT_HEADER)
    match header:
        # A worker with no backlog of its own ignores a time that another worker gave out.
        case [float(start_at), interval] if interval == schedule.interval and schedule.end > now:
            return start_at if start_at < schedule.end else None
    return None
