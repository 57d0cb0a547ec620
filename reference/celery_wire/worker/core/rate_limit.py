"""Rate limits that hold up no other task. No I/O.

A task that must wait is given a turn, and parked on the broker until then. The turn travels in a
header, so the worker keeps nothing for each waiting task.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from celery_wire.worker.core.actions import Park
from celery_wire.worker.core.state import Claim

TURN_HEADER = "celery-wire-turn"
# A wait as short as this is spent in the worker, since parking is no more exact.
_HOLD = 0.5
# A parked task comes back early, in case its limit has been changed: after this many seconds,
# or more if many are ahead of it, so that a long line does not churn.
_RECHECK = 2.0
_RECHECK_FOR_EACH_AHEAD = 0.5
# Late starts push the line back, and all overdue tasks try for each start. To keep them few, one
# that is further behind than this goes to the end.
_MOST_TURNS_LATE = 10


@dataclass(slots=True)
class _Line:
    interval: float = 0.0
    next_start: float = -math.inf
    # When the turns that have been given out end.
    end: float = 0.0


class RateLimiter:
    def __init__(self) -> None:
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)

    def wait(self, job: Claim, interval: float, now: float) -> Park | float | None:
        """None if the job may start now. Otherwise how to park it, or when to ask again."""
        if not interval:
            self._lines.pop(job.task.name, None)
            return None
        line = self._lines[job.task.name]
        if line.interval != interval:
            # The new interval counts from the latest start.
            line.next_start += interval - line.interval
            line.interval, line.end = interval, 0.0
        # The clock may have been set back.
        line.next_start = min(line.next_start, now + interval)
        turn = job.turn or _carried_turn(job, line, now)
        if turn is None or line.next_start > max(turn + _MOST_TURNS_LATE * interval, now + _HOLD):
            turn = max(line.end, line.next_start, now)
            line.end = turn + interval
        job.turn = turn
        start = max(turn, line.next_start)
        if start <= now:
            # Counting from the turn, where it is just past, keeps small delays from adding up.
            line.next_start = max(start, now - min(interval, 0.01)) + interval
            return None
        if start - now <= _HOLD:
            return start
        recheck = max(_RECHECK, (start - now) / interval * _RECHECK_FOR_EACH_AHEAD)
        return Park(min(start - _HOLD / 2, now + recheck), {TURN_HEADER: [turn, interval]})


def _carried_turn(job: Claim, line: _Line, now: float) -> float | None:
    header: Any = job.delivery.message.headers.get(TURN_HEADER)
    match header:
        # A worker with no line of its own owes nothing to a turn that another gave out.
        case [float(turn), interval] if interval == line.interval and line.end > now:
            return turn if turn < line.end else None
    return None
