"""An empty namespace on a broker, with producers and workers to run on it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from celery_conform.servers import Server

ROOT = Path(__file__).parents[2]
_POLL_INTERVAL = 0.005
_PATIENCE = 600


@dataclass
class Drain:
    rate: float
    start_seconds: float
    memory_mib: float
    broker_microseconds: float


class Rig:
    def __init__(self, server: Server, url: str, backend: str | None, tally: Path) -> None:
        self.server = server
        self.url = url
        self._tally = tally
        self.environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "BENCH_BROKER": url,
            "BENCH_BACKEND": backend or "",
            "BENCH_TALLY": str(tally),
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def produce(self, library: str, how: str, count: int, seconds: float = 0, size: int = 0):
        arguments = map(str, (library, how, count, seconds, size))
        return json.loads(self._python("-m", "benchmarks.speed.producer", *arguments))

    @contextmanager
    def worker(self, library: str) -> Iterator[tuple[psutil.Process, float]]:
        """The worker's main process, and when it was started."""
        show = f"from benchmarks.speed.apps.with_{library} import WORKER; print(*WORKER)"
        program, *arguments = self._python("-c", show).split()
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                [Path(sys.executable).with_name(program), *arguments],
                env=self.environment,
                cwd=self._tally.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                yield psutil.Process(process.pid), started
            except Exception:
                log.seek(0)
                click.echo(log.read().decode(errors="replace")[-2000:], err=True)
                raise
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def drain(self, library: str, count: int) -> Drain:
        """The clock runs from the first task done to the last."""
        broker = self.broker_process()
        with self.worker(library) as (worker, started):
            first = self.wait_for_tasks(1)
            done_at_first, broker_seconds = self.done, cpu_seconds([broker])
            self.wait_for_tasks(count * 9 // 10)
            memory = sum(each.memory_full_info().pss for each in family(worker)) / 2**20
            last = self.wait_for_tasks(count)
            broker_seconds = cpu_seconds([broker]) - broker_seconds
        tasks = count - done_at_first
        return Drain(tasks / (last - first), first - started, memory, broker_seconds / tasks * 1e6)

    @property
    def done(self) -> int:
        return self._tally.stat().st_size if self._tally.exists() else 0

    def wait_for_tasks(self, count: int) -> float:
        deadline = time.perf_counter() + _PATIENCE
        while self.done < count:
            if time.perf_counter() > deadline:
                raise click.ClickException(f"only {self.done} of {count} tasks ran")
            time.sleep(_POLL_INTERVAL)
        return time.perf_counter()

    def broker_process(self) -> psutil.Process:
        listening = (c for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN)
        return psutil.Process(next(c.pid for c in listening if c.laddr.port == self.server.port))

    def _python(self, *arguments: str) -> str:
        return subprocess.check_output(
            [sys.executable, *arguments], env=self.environment, text=True
        )


@contextmanager
def fresh_rig(server: Server, store: Server | None = None) -> Iterator[Rig]:
    with ExitStack() as stack:
        url = stack.enter_context(server.isolated())
        backend = stack.enter_context(store.isolated()) if store else None
        yield Rig(
            server, url, backend, Path(stack.enter_context(tempfile.TemporaryDirectory()), "tally")
        )


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
