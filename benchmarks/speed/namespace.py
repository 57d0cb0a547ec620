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
from typing import Any

import click
import psutil

from benchmarks.speed.libraries import worker_command
from celery_conform.servers import Server

ROOT = Path(__file__).parents[2]
_POLL_INTERVAL = 0.005
_TIMEOUT = 600


@dataclass(frozen=True)
class Worker:
    """A running worker, and the file to which each of its tasks appends a byte."""

    process: psutil.Process
    started: float
    counter_file: Path

    @property
    def tasks_done(self) -> int:
        return self.counter_file.stat().st_size

    def wait_for_tasks(self, count: int) -> float:
        """Return the time at which `count` tasks were seen to be done."""
        if not self.finishes(count, within=_TIMEOUT):
            raise click.ClickException(f"only {self.tasks_done} of {count} tasks ran")
        return time.perf_counter()

    def finishes(self, count: int, within: float) -> bool:
        """Wait until `count` tasks are done, or `within` seconds have passed."""
        deadline = time.perf_counter() + within
        while self.tasks_done < count:
            if self.process.status() == psutil.STATUS_ZOMBIE:
                raise click.ClickException(f"the worker exited after {self.tasks_done} tasks")
            if time.perf_counter() > deadline:
                return False
            time.sleep(_POLL_INTERVAL)
        return True


@dataclass(frozen=True)
class Namespace:
    """A database or virtual host, and the settings with which apps are started on it.

    With a `backend`, results are stored there. `confirms` and `acks_late` are for Celery's app.
    """

    broker: str
    backend: str | None
    directory: Path
    events: bool = False
    confirms: bool = False
    acks_late: bool = False

    def produce(self, library: str, how: str, count: int, seconds: float = 0, size: int = 0) -> Any:
        """Run `benchmarks.speed.producer`, and return what it measured."""
        arguments = map(str, (library, how, count, seconds, size))
        command = [sys.executable, "-m", "benchmarks.speed.producer", *arguments]
        return json.loads(subprocess.check_output(command, env=self._environment()))

    @contextmanager
    def worker(self, kind: str, *options: str, processes: int = 2) -> Iterator[Worker]:
        program, *arguments = worker_command(kind, processes)
        self._counter_file.write_bytes(b"")
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                [Path(sys.executable).with_name(program), *arguments, *options],
                env=self._environment(),
                cwd=self.directory,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                yield Worker(psutil.Process(process.pid), started, self._counter_file)
            except Exception:
                log.seek(0)
                click.echo(log.read().decode(errors="replace")[-2000:], err=True)
                raise
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    @property
    def _counter_file(self) -> Path:
        return self.directory / "tasks-done"

    def _environment(self) -> dict[str, str]:
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "BENCH_BROKER": self.broker,
            "BENCH_BACKEND": self.backend or "",
            "BENCH_EVENTS": "1" if self.events else "",
            "BENCH_CONFIRMS": "1" if self.confirms else "",
            "BENCH_ACKS_LATE": "1" if self.acks_late else "",
            "BENCH_COUNTER_FILE": str(self._counter_file),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment


@contextmanager
def empty_namespace(broker: Server, backend: Server | None = None) -> Iterator[Namespace]:
    with ExitStack() as stack:
        yield Namespace(
            stack.enter_context(broker.isolated()),
            stack.enter_context(backend.isolated()) if backend else None,
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
        )
