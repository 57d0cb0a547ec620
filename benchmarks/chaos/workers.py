"""A cell's workers, each on its own link, and kept running as by a process supervisor."""

import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import settings
from benchmarks.chaos.brokers import Link
from benchmarks.chaos.plan import CONCURRENCY, Cell, WorkerKind
from celery_conform.servers.local import Process
from celery_conform.servers.watchdog import Watchdog
from tests.support.project import CELERY, OURS, ROOT

# Above this, a line in the log for each task would take much of the time.
_MOST_TASKS_LOGGED = 50_000


@contextmanager
def process_group() -> Iterator[tuple[int, Path]]:
    """A process group and a folder. Both end with the block, or if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="chaos-", ignore_cleanup_errors=True) as directory:
        watchdog = Watchdog("directory", directory)
        try:
            yield watchdog.group, Path(directory)
        finally:
            watchdog.cancel()


@dataclass(frozen=True)
class Worker:
    """A running worker. Closing `lifetime` sends SIGKILL to all of its processes."""

    name: str
    link: Link
    process: Process
    lifetime: ExitStack


class Workers:
    """The workers of a cell. Their logs go beside the journal."""

    def __init__(self, cell: Cell, links: list[Link], journal: Path) -> None:
        self.exits = 0
        self._cell = cell
        self._journal = journal
        self._names = (f"w{number}" for number in itertools.count(1))
        self.running = [self._start(link) for link in links]

    def replace(self, place: int) -> None:
        self.running[place].lifetime.close()
        self.running[place] = self._start(self.running[place].link)

    def replace_exited(self) -> None:
        for place, worker in enumerate(self.running):
            if not worker.process.is_running():
                self.exits += 1
                self.replace(place)

    def close(self) -> None:
        for worker in self.running:
            worker.lifetime.close()

    def _start(self, link: Link) -> Worker:
        cell, name = self._cell, next(self._names)
        app = {
            "kind": cell.app,
            "broker": link.broker.url,
            "backend": link.backend.url,
            "settings": settings.of_worker(cell),
            "journal": str(self._journal),
            "name": name,
        }
        is_celery = cell.worker is WorkerKind.CELERY
        command = [
            str(Path(sys.executable).with_name(CELERY if is_celery else OURS)),
            *("-A", "benchmarks.chaos.worker_app:app", "worker"),
            *("-c", str(CONCURRENCY), "-n", f"{name}@chaos"),
            *("-l", "info" if cell.tasks <= _MOST_TASKS_LOGGED else "warning"),
            *(("--without-mingle", "--without-gossip") if is_celery else ()),
        ]
        lifetime = ExitStack()
        group, temporary = lifetime.enter_context(process_group())
        env = os.environ | {
            "PYTHONPATH": str(ROOT),
            "CHAOS_APP": json.dumps(app),
            "TMPDIR": str(temporary),  # Celery's pool leaves folders behind when it is killed.
        }
        process = Process(command, env, self._journal.with_name(f"{name}.log"), group)
        process.start()
        return Worker(name, link, process, lifetime)
