"""The timers of one running task (LIFE-028, LIFE-029)."""

import asyncio
from collections.abc import Callable

from celery_wire.worker.core.state import Claim

# A task that is told to stop has this many seconds to clean up. Then its process is killed.
GRACE = 5.0


class Run:
    """A task in a pool process."""

    __slots__ = ("_limits", "_paused", "_timers", "claim", "has_timed_out")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.has_timed_out = False
        self._timers: tuple[asyncio.TimerHandle, ...] = ()
        # The limits that have yet to fire: their timers, or while paused the seconds that are left.
        self._limits: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._paused: dict[Callable[[], None], float] = {}

    def start_limits(self, on_soft: Callable[[], None], on_hard: Callable[[], None]) -> None:
        for limit, callback in (
            (self.claim.soft_time_limit, on_soft),
            (self.claim.time_limit, on_hard),
        ):
            if limit:
                self._start_limit(callback, limit)

    def pause_limits(self) -> None:
        now = asyncio.get_running_loop().time()
        while self._limits:
            callback, timer = self._limits.popitem()
            self._paused[callback] = timer.when() - now
            timer.cancel()

    def resume_limits(self) -> None:
        while self._paused:
            self._start_limit(*self._paused.popitem())

    def start_grace(self, on_end: Callable[[], None]) -> None:
        self._timers += (asyncio.get_running_loop().call_later(GRACE, on_end),)

    def end(self) -> None:
        for timer in (*self._timers, *self._limits.values()):
            timer.cancel()

    def _start_limit(self, callback: Callable[[], None], seconds: float) -> None:
        def fire() -> None:
            del self._limits[callback]
            callback()

        self._limits[callback] = asyncio.get_running_loop().call_later(seconds, fire)
