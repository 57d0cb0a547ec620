"""The timers of one running task (LIFE-028, LIFE-029)."""

import asyncio
from collections.abc import Callable

from celery_wire.worker.core.state import Claim

# A task that is told to stop has this many seconds to clean up. Then its process is killed.
GRACE = 5.0


class Run:
    """A task in a pool process."""

    __slots__ = ("_timers", "claim", "has_timed_out")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.has_timed_out = False
        self._timers: tuple[asyncio.TimerHandle, ...] = ()

    def start_limits(self, on_soft: Callable[[], None], on_hard: Callable[[], None]) -> None:
        for limit, callback in (
            (self.claim.soft_time_limit, on_soft),
            (self.claim.time_limit, on_hard),
        ):
            if limit:
                self._after(limit, callback)

    def start_grace(self, on_end: Callable[[], None]) -> None:
        self._after(GRACE, on_end)

    def end(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def _after(self, seconds: float, callback: Callable[[], None]) -> None:
        self._timers += (asyncio.get_running_loop().call_later(seconds, callback),)
