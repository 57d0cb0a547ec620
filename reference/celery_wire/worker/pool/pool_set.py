"""The worker's two pools: the one that was chosen, and one for `async def` tasks."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from celery_wire.settings import Settings
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.pool.kinds import ASYNC_KIND, POOL_KINDS
from celery_wire.worker.pool.pool_process import PoolListener
from celery_wire.worker.pool.supervisor import Pool
from celery_wire.worker.processes.children import Children


class PoolSet:
    """Both start with no process. The second gets one only if there is an `async def` task."""

    def __init__(
        self,
        children: Children,
        executor: Executor,
        settings: Settings,
        listener: PoolListener,
        size: int,
    ) -> None:
        self.main = Pool(POOL_KINDS[settings.worker_pool], children, executor, settings, listener)
        self.coroutines = Pool(ASYNC_KIND, children, executor, settings, listener, size + 1)
        self.all = self.main, self.coroutines

    def pool_of(self, claim: Claim) -> Pool:
        return self.all[claim.is_async]

    def fill(self) -> None:
        for pool in self.all:
            pool.fill()

    @contextmanager
    def without_forking(self) -> Iterator[None]:
        """For while another thread runs, whose locks a new process would inherit."""
        for pool in self.all:
            pool.holds += 1
        try:
            yield
        finally:
            for pool in self.all:
                pool.holds -= 1
            self.fill()

    async def kill_tasks(self) -> None:
        """Close both pools, and return once no task is running. Idle processes may still be."""
        busy = [process for pool in self.all for process in pool.processes if process.runs]
        for pool in self.all:
            pool.close()
        while not all(process.child.has_exited for process in busy):
            await asyncio.sleep(0.002)

    async def wait_closed(self) -> None:
        while any(pool.processes for pool in self.all):
            await asyncio.sleep(0.002)
