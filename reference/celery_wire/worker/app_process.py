"""Running a worker whose tasks and hooks all stay in the process that imported the app."""

import asyncio
import faulthandler
import logging
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from celery_wire.client.app import App
from celery_wire.errors import CeleryWireError
from celery_wire.worker.lifecycle import COLD_HOOK_TIMEOUT, STOP_HOOK_TIMEOUT, Worker
from celery_wire.worker.observers.log_handlers import LogForwarding
from celery_wire.worker.pool.batch import Permits
from celery_wire.worker.pool.child.base import PoolChild
from celery_wire.worker.pool.child.subprocesses import group_killed_on_death
from celery_wire.worker.pool.kinds import POOL_KINDS
from celery_wire.worker.processes import in_child
from celery_wire.worker.processes.event_loop import ForkableLoop
from celery_wire.worker.processes.ipc import Pipe
from celery_wire.worker.processes.swap import AppProcess, Swap
from celery_wire.worker.runtime import TaskRuntime
from celery_wire.worker.service.child import ServiceChild

logger = logging.getLogger(__name__)

# Bytes of log records that are kept while the app's process does not read. Later ones are dropped.
_MOST_UNSENT = 2**23


class Ending(Struct, frozen=True):
    """The last thing that the main process sends, once it has settled every claim."""

    exit_status: int = 1
    restart_wanted: bool = False
    # Seconds that the app's process has left for its hooks.
    timeout: float = 0.0
    error: CeleryWireError | None = None


class SwappedWorker:
    """This process is the pool's only one and the service child. The main process is forked."""

    def __init__(
        self, app: App, runtime: TaskRuntime, hostname: str, make_worker: Callable[[], Worker]
    ) -> None:
        self._app, self._runtime, self._hostname = app, runtime, hostname
        self._make_worker = make_worker
        self._pool_class = POOL_KINDS[app.conf.worker_pool].load_child()
        self._swap, self._permits, self._logs = Swap(pipes=3), Permits(), LogForwarding()
        self._pool: PoolChild | None = None
        self._ending = Ending()
        self._main_has_ended, self._is_done = threading.Event(), threading.Event()

    def run(self) -> Ending:
        tasks, calls, reports = self._swap.fork(self._run_main, self._on_signal)
        faulthandler.register(signal.SIGUSR1, 2)  # As Celery does.
        self._logs.begin_receiving()
        threading.Thread(target=self._follow_main, args=[reports], daemon=True).start()
        try:
            self._serve(tasks, calls)
        finally:
            self._is_done.set()
            faulthandler.unregister(signal.SIGUSR1)
            self._swap.close()
        if self._ending.error:
            raise self._ending.error
        return self._ending

    # In the app's process

    def _serve(self, tasks: Pipe, calls: Pipe) -> None:
        executor = self._runtime.executor(self._hostname, {})
        self._pool = self._pool_class(tasks, self._permits, executor, self._app.conf, None)
        self._pool.start(index=1)
        service = ServiceChild(calls, self._runtime.service_work(self._hostname)).run_beside()
        with group_killed_on_death():
            self._pool.serve()
        tasks.end_sending()
        self._main_has_ended.wait()
        service.join()
        executor.process_ending()
        self._app.on_worker_stop.notify()

    def _on_signal(self, number: int, frame: object) -> None:
        if not self._main_has_ended.is_set():
            if self._pool:
                self._pool.on_signal(number, frame)
        elif number in (signal.SIGINT, signal.SIGQUIT):  # Only hooks are left to cut short.
            in_child.leave(self._ending.exit_status)

    def _follow_main(self, reports: Pipe) -> None:
        # Under gevent this thread is a greenlet, and only the poll lets the others run.
        while reports.is_readable(None) and (report := reports.receive()):
            if isinstance(report, Ending):
                self._ending = report
            else:
                self._logs.receive(report)
        if timeout := self._ending.timeout:
            self._main_has_ended.set()
            if self._is_done.wait(timeout):
                return
            logger.error("The app's hooks took over %g s to end", timeout)
        # No signal from Linux kills the first process of a container, so it has to exit itself.
        if not self._is_done.is_set():
            in_child.leave(self._ending.exit_status)

    # In the main process

    def _run_main(self) -> None:
        with in_child.rare_collections():
            # The loop is never closed, as this process exits at once.
            asyncio.Runner(loop_factory=ForkableLoop).run(self._work())

    async def _work(self) -> None:
        swap = self._swap
        tasks, calls, reports = (AppProcess(swap.app_pid, end) for end in swap.main_ends)

        def send_record(record: object) -> None:
            if reports.unsent_bytes < _MOST_UNSENT:
                reports.send(record)

        with self._logs.sending(send_record):
            try:
                worker = self._make_worker()
                worker.use_app_process(swap, tasks, self._permits, calls)
                await worker.run()
                timeout = COLD_HOOK_TIMEOUT if worker.is_cold else STOP_HOOK_TIMEOUT
                ending = Ending(worker.exit_status, worker.restart_wanted, timeout)
            except CeleryWireError as error:
                ending = Ending(timeout=COLD_HOOK_TIMEOUT, error=error)
            except Exception:
                traceback.print_exc()
                ending = Ending(timeout=COLD_HOOK_TIMEOUT)
            if tasks.is_stuck:
                logger.error("A task cannot be interrupted, so its process is killed")
                return
        reports.send(ending)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(calls.flush(), reports.flush()), ending.timeout)
            swap.spare_app()
