"""A pool of any kind: starting its processes, replacing them, and choosing one for each task."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from msgspec import structs

from celery_wire.brokers.nonblocking import ProcessMarker
from celery_wire.settings import Settings
from celery_wire.worker.core.state import Claim
from celery_wire.worker.pool.batch import Permits
from celery_wire.worker.pool.child.base import Executor
from celery_wire.worker.pool.kinds import PoolKind
from celery_wire.worker.pool.pool_process import PoolListener, PoolProcess
from celery_wire.worker.processes.backoff import Backoff
from celery_wire.worker.processes.children import Child, Children
from celery_wire.worker.processes.ipc import Pipe

logger = logging.getLogger(__name__)

# Seconds after which start hooks are taken to hang. It doubles each time, so slow ones do finish.
START_TIMEOUT = 60.0
# A process that has lived this many seconds, or has been given a task, did start well.
_HEALTHY_AFTER = 30.0


class Pool:
    """Tasks run in child processes, so that none can block or crash the worker."""

    def __init__(
        self,
        kind: PoolKind,
        children: Children,
        executor: Executor,
        settings: Settings,
        listener: PoolListener,
        first_index: int = 1,
    ) -> None:
        self.kind = kind
        # How many tasks may run at once.
        self.size = 0
        self.processes: list[PoolProcess] = []
        # While this is above zero, no process is started.
        self.holds = 0
        self.marker: ProcessMarker | None = None
        self._children = children
        self._executor = executor
        self._settings = settings
        self._listener = listener
        self._first_index = first_index
        self._most_tasks = settings.worker_max_tasks_per_child or math.inf
        self._backoff = Backoff()
        self._start_timeout = START_TIMEOUT
        self._pause: asyncio.TimerHandle | None = None
        # A process that may have to retire after any task is sent only one at a time.
        has_limits = settings.worker_max_memory_per_child or settings.worker_max_tasks_per_child
        self.takes_batches = not (kind.shared or has_limits)

    @property
    def busy(self) -> int:
        return sum(len(process.runs) for process in self.processes)

    @property
    def free(self) -> int:
        available = self._available()
        if not (self.kind.shared and available):
            return len(available)
        # A shared process that is near its last task has room for no more than it may still take.
        return int(max(min(self.size - self.busy, self._most_tasks - available[0].served), 0))

    @property
    def pids(self) -> list[int]:
        return [process.child.pid for process in self._counted()]

    def pid_of(self, claim: Claim) -> int | None:
        return next((p.child.pid for p in self.processes if p.number_of(claim)), None)

    def adopt(self, child: Child, permits: Permits) -> None:
        """Make the app's process the only one, for good. A signal to it would stop the worker."""
        interrupts = "none" if self.kind.interrupts == "signal" else self.kind.interrupts
        self.kind = structs.replace(self.kind, interrupts=interrupts, is_replaceable=False)
        self._most_tasks, self.marker = math.inf, None
        self.processes.append(PoolProcess(child, 1, self.kind, permits, self._listener))

    def resize(self, size: int) -> None:
        self.size = size
        self.fill()

    def restart(self) -> None:
        """Replace every process, each as soon as it is idle (CTRL-052)."""
        for process in self.processes if self.kind.is_replaceable else ():
            process.retire()
        self.fill()

    def fill(self) -> None:
        """Bring the pool to its size. No task is disturbed."""
        if not self.kind.is_replaceable:
            return
        counted, wanted = self._counted(), min(self.size, 1) if self.kind.shared else self.size
        for process in [each for each in counted if not each.runs][: max(len(counted) - wanted, 0)]:
            process.retire()
        for _ in range(wanted - len(counted)):
            if not (self._pause or self.holds):
                self._fork()

    def start(self, claim: Claim) -> None:
        process = self._available()[0]
        process.start(claim)
        if process.served >= self._most_tasks:
            process.retire()
            self.fill()

    def start_batch(self, claims: Sequence[Claim]) -> None:
        """Have one free process run these in turn."""
        marks = {
            position: self.marker.hand_over(claim.delivery)
            for position, claim in enumerate(claims)
            if self.marker and position and claim.at_most_once
        }
        self._available()[0].start_batch(claims, marks)

    def withdraw(self) -> None:
        for process in self.processes:
            process.withdraw()

    def signal(self, claim: Claim, signal_number: int) -> None:
        for process in self.processes:
            if number := process.number_of(claim):
                process.interrupt(number, signal_number)

    def close(self) -> None:
        """Idle processes leave. Busy ones are stopped, and nothing more is heard of their tasks."""
        self.size = 0
        for process in self.processes:
            process.abandon()

    def _available(self) -> list[PoolProcess]:
        shared = self.kind.shared
        return [
            p for p in self.processes if p.is_ready and not p.is_retiring and (shared or not p.runs)
        ]

    def _counted(self) -> list[PoolProcess]:
        """A shared process is replaced as it retires. Any other counts until its task ends."""
        return [p for p in self.processes if not p.is_retiring or (p.runs and not self.kind.shared)]

    def _fork(self) -> None:
        taken = {process.index for process in self._counted()}
        index = next(i for i in itertools.count(self._first_index) if i not in taken)
        child_class = self.kind.load_child()

        def serve(pipe: Pipe) -> None:
            child_class(pipe, permits, self._executor, self._settings, self.marker).run(index)

        try:
            with ExitStack() as on_error:
                permits = Permits()
                on_error.callback(permits.close)
                child = self._children.fork(serve, permits.descriptors)
                on_error.pop_all()
        except OSError as error:
            return self._pause_forking(f"A pool process could not be started: {error}")
        process = PoolProcess(child, index, self.kind, permits, self._listener)
        child.on_exit = partial(self._on_exit, process, time.monotonic())
        timeout = self._start_timeout
        process.unless_ready_after(timeout, partial(self._on_start_timeout, process, timeout))
        return self.processes.append(process)

    def _on_start_timeout(self, process: PoolProcess, timeout: float) -> None:
        logger.error("A pool process is not ready after %g s, and is replaced", timeout)
        self._start_timeout = max(self._start_timeout, 2 * timeout)
        process.kill()

    def _on_exit(self, process: PoolProcess, started_at: float, cause: str) -> None:
        self.processes.remove(process)
        if process.served or (process.is_ready and time.monotonic() - started_at > _HEALTHY_AFTER):
            self._backoff.reset()
        elif not (process.is_retiring or self._pause):
            self._pause_forking(f"A pool process {cause} before its first task")
        process.exited(cause)
        self._listener.pool_changed()

    def _pause_forking(self, reason: str) -> None:
        self._pause = asyncio.get_running_loop().call_later(
            self._backoff.failed(reason), self._resume
        )

    def _resume(self) -> None:
        self._pause = None
        self.fill()
