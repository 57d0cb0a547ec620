"""Workers, each behind its own proxy, and the injection of faults into them and the broker."""

import itertools
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.chaos import workload
from benchmarks.chaos.plan import CONCURRENCY, WORKERS, PlannedFault
from benchmarks.chaos.record import Fault, Kind
from celery_conform.servers import Server
from celery_conform.servers.proxy import Proxy
from tests.support.project import Process, Project
from tests.support.waiting import wait_until


@dataclass
class _Worker:
    """One worker's process, with the app and the proxy that its replacement would use."""

    app: Any
    proxy: Proxy
    name: str
    process: Process


class Workers:
    """The workers of one run, and the faults that have been injected so far."""

    def __init__(self, project: Project, server: Server, library: str, stack: ExitStack) -> None:
        self.faults: list[Fault] = []
        self.exits = 0
        self._project = project
        self._server = server
        self._names = (f"w{number}@chaos" for number in itertools.count(1))
        self._workers = []
        for _ in range(WORKERS):
            proxy = stack.enter_context(closing(Proxy(server.url)))
            app = project.app(proxy.url, source=workload.SOURCE, library=library)
            self._workers.append(self._start(app, proxy))

    def inject(self, fault: PlannedFault) -> None:
        self.replace_exited()
        worker = self._workers[fault.worker]
        target = self._pool(worker)[fault.process] if fault.kind is Kind.KILL_PROCESS else None
        name: str | None = worker.name
        began = time.time()
        if target:
            target.kill()
        elif fault.kind is Kind.KILL_WORKER:
            worker.process.kill()
        elif fault.kind is Kind.CUT:
            worker.proxy.cut()
        else:
            name = None
            self._server.stop(kill=fault.kind is Kind.KILL_BROKER)
            self._server.resume()
        self.faults.append(
            Fault(fault.kind, began, time.time(), name, target.pid if target else None)
        )
        if fault.kind is Kind.KILL_WORKER:
            self._workers[fault.worker] = self._start(worker.app, worker.proxy)

    def replace_exited(self) -> None:
        """As a process supervisor would."""
        for place, worker in enumerate(self._workers):
            if not worker.process.running:
                self.exits += 1
                worker.process.kill()
                self._workers[place] = self._start(worker.app, worker.proxy)

    def kill(self) -> None:
        for worker in self._workers:
            worker.process.kill()

    def _start(self, app: Any, proxy: Proxy) -> _Worker:
        name = next(self._names)
        process = self._project.worker(app, "-c", str(CONCURRENCY), "-n", name)
        return _Worker(app, proxy, name, process)

    def _pool(self, worker: _Worker) -> list[psutil.Process]:
        main = psutil.Process(worker.process.pid)

        def whole_pool() -> list[psutil.Process]:
            children = main.children()
            return children if len(children) == CONCURRENCY else []

        pool: list[psutil.Process] = wait_until(whole_pool)
        return pool
