"""How many messages a worker holds. No I/O.

Quick tasks are taken many at a time, since talking to the broker would cost more than they do.
Slow ones are not: what waits here cannot be run by another worker.
"""

from enum import Enum

# The pace is the mean run time of this many messages for each process.
_SAMPLE = 8
# Seconds of run time below which tasks count as quick, or as not slow.
_QUICK = 0.002
_NOT_SLOW = 0.1
# A redelivery costs several round trips, however quick its task. A worker that was greedy for
# them would find them waiting, hand them back, and so make more.
_REDELIVERY = 0.05
# Large messages are not quick, however little their tasks do, and would fill memory.
_BYTES_A_SECOND = 10**7
# After this many seconds without a quick sample, a worker takes no more than usual.
_COOLING = 0.5
# A task that has waited this many seconds for a process would be better off elsewhere.
PATIENCE = 1.0


class Level(Enum):
    """Messages held for each process."""

    FASTING = 1
    USUAL = 4
    GREEDY = 128


class Prefetch:
    def __init__(self, fixed_multiplier: int | None) -> None:
        self._fixed = fixed_multiplier
        self.level = Level.USUAL
        self._allowance = 0
        self._count = 0
        self._seconds = 0.0
        self._quick_at = 0.0
        self._has_gorged = False

    def prefetch(self, slots: int, is_shared: bool, coroutines: int) -> int:
        """`coroutines` is how many `async def` tasks are running. They take up no slot."""
        # In steps, since RabbitMQ takes several round trips over each change.
        if not self._allowance // 4 <= coroutines <= self._allowance or not coroutines:
            self._allowance = 2 * coroutines
        wanted = slots * (self._fixed or self.level.value)
        # A thousand greenlets share one core, and have no use for a thousand times the reserve.
        most = slots + Level.GREEDY.value if is_shared and not self._fixed else wanted
        return min(wanted, most) + self._allowance

    def can_shrink(self, waiting: int, asked_for: int) -> bool:
        """More than a fasting worker has asked for were on their way when it began to fast."""
        return not self._fixed and (self.level is not Level.FASTING or waiting > asked_for)

    def settled(self, run_seconds: float, redelivered: bool = False, size: int = 0) -> None:
        """A message has been dealt with. One that was parked or discarded took no time."""
        self._count += 1
        self._seconds += size / _BYTES_A_SECOND
        self._seconds += max(run_seconds, _REDELIVERY) if redelivered else run_seconds

    def review(self, processes: int, now: float) -> None:
        if self._fixed:
            return
        if self._count >= _SAMPLE * processes:
            pace, self._count, self._seconds = self._seconds / self._count, 0, 0.0
            if pace < _QUICK:
                self.level, self._quick_at, self._has_gorged = Level.GREEDY, now, True
            elif pace < _NOT_SLOW and self.level is Level.FASTING:
                self.level = Level.USUAL
        if self.level is Level.GREEDY and now - self._quick_at > _COOLING:
            self.level = Level.USUAL

    def overfed(self, waiting: int, processes: int, has_peers: bool) -> bool:
        """Tasks have waited past our patience. Returns whether to hand them back."""
        self.level = Level.FASTING if has_peers else Level.USUAL
        self._count, self._seconds = 0, 0.0
        # Alone, it gives back only what greed took. Any other would come straight back.
        has_gorged, self._has_gorged = self._has_gorged, False
        return has_peers or (has_gorged and waiting > processes * Level.USUAL.value)
