"""The worker's pools together: starting what the core decides, and telling it what became of it."""

import time
from collections.abc import Callable, Iterable

from celery_wire.settings import Settings
from celery_wire.worker.core.actions import Action
from celery_wire.worker.core.claims import Core
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.child.base import Execute
from celery_wire.worker.pool.ipc import wait_readable
from celery_wire.worker.pool.kinds import ASYNC_KIND, POOL_KINDS
from celery_wire.worker.pool.supervisor import (
    Began,
    Died,
    Finished,
    Pool,
    PoolEvent,
    TimedOut,
    Withdrawn,
)

# The longest that a finished task's result and acknowledgement wait for company.
_SPRINT = 0.01
# A sprint ends when no process has answered for this many seconds: some task is not quick.
_STALL = 0.002
_LONGEST_LINE = 64


class PoolSet:
    def __init__(
        self,
        core: Core,
        perform: Callable[[Iterable[Action]], None],
        execute: Execute,
        settings: Settings,
        size: int,
        close_sockets: Callable[[], None],
    ) -> None:
        self._core = core
        self._perform = perform
        self._close_sockets = close_sockets
        self.main = Pool(
            POOL_KINDS[settings.worker_pool], size, execute, settings, self._after_fork
        )
        # It has no process until an `async def` task is registered.
        self.coroutines = Pool(ASYNC_KIND, 0, execute, settings, self._after_fork, size + 1)
        self.pools = (self.main, self.coroutines)

    def pool_of(self, job: Claim) -> Pool:
        return self.coroutines if job.is_async else self.main

    def descriptors(self) -> list[int]:
        return [pipe.descriptor for pool in self.pools for pipe in pool.pipes()]

    def seconds_to_deadline(self) -> float:
        return min(pool.seconds_to_deadline() for pool in self.pools)

    def collect(self, readable: set[int], reap: bool) -> None:
        for pool in self.pools:
            self._take_in(pool.collect(readable, reap))

    def dispatch(self) -> bool:
        """Returns whether the core had anything to do."""
        actions = self._core.dispatch(self.main.free, time.time(), self.coroutines.free)
        self._perform(actions)
        return bool(actions)

    def sprint(self) -> None:
        """Serve only the pool for a moment, so that the broker hears of many tasks at once."""
        core, pool = self._core, self.main
        deadline = time.monotonic() + _SPRINT
        while (core.reserved or pool.has_lines) and time.monotonic() < deadline:
            while pool.takes_lines and pool.free:
                share = min(len(core.reserved) // pool.free + 1, _LONGEST_LINE)
                if not (starts := core.line_up(share, time.time())):
                    break
                self._take_in(pool.line_up(starts))
            self.dispatch()
            if not (readable := wait_readable(self.descriptors(), _STALL)):
                break
            self.collect(readable, reap=False)
        self._take_in(pool.withdraw())

    def close(self) -> None:
        for pool in self.pools:
            pool.close()

    def _take_in(self, events: Iterable[PoolEvent]) -> None:
        core, now = self._core, time.time()
        for event in events:
            match event:
                case Finished(job, outcome):
                    self._perform(core.finished(job, outcome, now))
                case Began(job):
                    self._perform(core.began(job, now))
                case Withdrawn(jobs):
                    core.withdrawn(jobs)
                case TimedOut(job, limit):
                    self._perform(core.timed_out(job, limit, now))
                case Died(job, cause, in_company, is_blamed):
                    self._perform(core.died(job, cause, now, in_company, is_blamed))

    def _after_fork(self) -> None:
        for pool in self.pools:
            for pipe in pool.pipes():
                pipe.close()
        self._close_sockets()
