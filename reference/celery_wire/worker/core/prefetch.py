"""How many messages a worker holds (LIFE-004).

Quick tasks are claimed many at a time, since a round trip to the broker takes longer than they
do. Slow ones are not: a task that waits in this worker cannot be run by another.
"""

import math
from enum import Enum

# The pace is the mean run time of this many tasks for each process.
_SAMPLE = 8
# Seconds of run time below which tasks count as quick, and below which they count as not slow.
_QUICK = 0.002
_NOT_SLOW = 0.1
# A large message counts as slow, however little its task does.
_BYTES_A_SECOND = 10**7
# After this many seconds without a quick sample, the worker leaves the batch level.
_BATCH_LIFETIME = 0.5
# No more are held than this, unless the pool is so large that the default is more.
_MOST_HELD = 1024
# For each process, however far away the broker is. A shared process holds this many in reserve.
_MOST_IN_RESERVE = 128
# A claim is held for about this many round trips besides its run: store, send, settle, claim.
_ROUND_TRIPS = 4
# Redeliveries are looked up and counted many at a time, which takes this many times the reserve.
_FOR_REDELIVERIES = 2
# Waiting for a mark matters only for tasks that take less than this many round trips.
_ROUND_TRIPS_WORTH_HIDING = 100

# A task that has waited this many seconds for a process could start sooner on another worker.
LONG_WAIT = 1.0
# A worker claims no more once it holds this many bytes, unless a process would go without a task.
BYTE_BUDGET = 64 * 2**20


def is_worth_marking_ahead(run_seconds: float, round_trip: float) -> bool:
    """Whether to mark the next at-most-once task while one that takes this long is running."""
    return run_seconds < max(_ROUND_TRIPS_WORTH_HIDING * round_trip, _NOT_SLOW)


class Level(Enum):
    """Messages held for each process."""

    MINIMAL = 1
    DEFAULT = 4
    BATCH = 256


class Prefetch:
    """Chooses the level from the tasks' run times and the broker's distance."""

    def __init__(self, fixed_multiplier: int | None) -> None:
        self.level = Level.DEFAULT
        self._fixed = fixed_multiplier
        self._fixed_count = 0
        # In place of the default, if that would leave processes waiting for a distant broker.
        self._for_distance = 0
        self._for_coroutines = 0
        self._count = self._redeliveries = 0
        self._are_redelivered = False
        self._seconds = 0.0
        self._quick_at = 0.0
        self._was_raised = False

    def fix(self, count: int) -> None:
        """The app has chosen how many to hold, whatever the pool's size. 0 undoes that."""
        self.level, self._fixed_count = Level.DEFAULT, count

    def messages(self, slots: int, is_shared: bool, coroutines: int) -> int:
        """`coroutines` is how many `async def` tasks are running. They take up no slot."""
        # It changes in steps, since each change costs RabbitMQ a consumer or a channel.
        if not self._for_coroutines // 4 <= coroutines <= self._for_coroutines or not coroutines:
            self._for_coroutines = 2 * coroutines
        if self._fixed_count:
            return self._fixed_count
        if self._fixed:
            return slots * self._fixed + self._for_coroutines
        wanted = slots * max(self.level.value, self._for_distance)
        if self.level is Level.BATCH and self._are_redelivered:
            wanted *= _FOR_REDELIVERIES
        # A thousand greenlets share one core, so they need no more in reserve than one process.
        most = slots + _MOST_IN_RESERVE if is_shared else max(_MOST_HELD, slots * 4)
        return min(wanted, most) + self._for_coroutines

    def steady(self, slots: int) -> int:
        """Celery's prefetch, which does not follow the tasks."""
        return slots * (self._fixed or Level.DEFAULT.value)

    def record(self, run_seconds: float, size: int = 0, redelivered: bool = False) -> None:
        """A message has been dealt with. One that was parked or discarded took no time."""
        self._count += 1
        self._redeliveries += redelivered
        self._seconds += run_seconds + size / _BYTES_A_SECOND

    def review(self, processes: int, round_trip: float, now: float) -> None:
        if self._fixed or self._fixed_count:
            return
        if self._count >= _SAMPLE * processes:
            if self._redeliveries in (0, self._count):
                self._are_redelivered = bool(self._redeliveries)
            self._redeliveries = 0
            pace, self._count, self._seconds = self._seconds / self._count, 0, 0.0
            if pace < _QUICK:
                self.level, self._quick_at = Level.BATCH, now
            elif pace < _NOT_SLOW and self.level is Level.MINIMAL:
                self.level = Level.DEFAULT
            self._cover_distance(_ROUND_TRIPS * round_trip / max(pace, _QUICK))
            self._was_raised |= self.level is Level.BATCH or bool(self._for_distance)
        if self.level is Level.BATCH and now - self._quick_at > _BATCH_LIFETIME:
            self.level = Level.DEFAULT

    def can_shrink(self, waiting: int, asked_for: int) -> bool:
        """At the minimal level, only messages that were already on their way are surplus."""
        is_fixed = self._fixed or self._fixed_count
        return not is_fixed and (self.level is not Level.MINIMAL or waiting > asked_for)

    def shrink(self, waiting: int, processes: int, has_peers: bool) -> bool:
        """Tasks have waited long for a process. Returns whether to restore them."""
        self.level = Level.MINIMAL if has_peers else Level.DEFAULT
        self._count, self._redeliveries, self._seconds, self._for_distance = 0, 0, 0.0, 0
        # With no other consumer, restore only if there are more than the default prefetch.
        was_raised, self._was_raised = self._was_raised, False
        return has_peers or (was_raised and waiting > processes * Level.DEFAULT.value)

    def _cover_distance(self, needed: float) -> None:
        if needed <= Level.DEFAULT.value - 1 and self._for_distance <= Level.DEFAULT.value:
            self._for_distance = 0
        elif not self._for_distance / 4 <= needed + 1 <= self._for_distance:
            multiplier = min(2 ** math.ceil(math.log2(needed + 1)), _MOST_IN_RESERVE)
            self._for_distance = multiplier if multiplier > Level.DEFAULT.value else 0
