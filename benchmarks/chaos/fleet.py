"""Three workers, each behind its own proxy, and the faults that befall them and their broker."""

import itertools
import random
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.chaos import workload
from benchmarks.chaos.record import Fault, Kind
from celery_conform.servers import Server
from celery_conform.servers.proxy import Proxy
from tests.support.project import Process, Project
from tests.support.waiting import wait_until

WORKERS = 3
CONCURRENCY = 2
_KINDS = {
    Kind.KILL_WORKER: 5,
    Kind.KILL_PROCESS: 5,
    Kind.CUT: 4,
    Kind.RESTART_BROKER: 1,
    Kind.KILL_BROKER: 1,
}


@dataclass(frozen=True)
class Blow:
    """A fault to come. It lands once `moment` of its batch of tasks has been sent."""

    kind: Kind
    moment: float
    worker: int
    process: int


def draw_blows(chance: random.Random) -> list[Blow]:
    kinds = chance.sample(list(_KINDS), sum(_KINDS.values()), counts=list(_KINDS.values()))
    return [
        Blow(kind, chance.uniform(0.2, 0.8), *map(chance.randrange, (WORKERS, CONCURRENCY)))
        for kind in kinds
    ]


@dataclass
class _Worker:
    app: Any
    proxy: Proxy
    name: str
    process: Process


class Fleet:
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

    def strike(self, blow: Blow) -> None:
        self.replace_exited()
        worker = self._workers[blow.worker]
        victim = self._pool(worker)[blow.process] if blow.kind is Kind.KILL_PROCESS else None
        name: str | None = worker.name
        began = time.time()
        if victim:
            victim.kill()
        elif blow.kind is Kind.KILL_WORKER:
            worker.process.kill()
        elif blow.kind is Kind.CUT:
            worker.proxy.cut()
        else:
            name = None
            self._server.stop(kill=blow.kind is Kind.KILL_BROKER)
            self._server.resume()
        self.faults.append(
            Fault(blow.kind, began, time.time(), name, victim.pid if victim else None)
        )
        if blow.kind is Kind.KILL_WORKER:
            self._workers[blow.worker] = self._start(worker.app, worker.proxy)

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
