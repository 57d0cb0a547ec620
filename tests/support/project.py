"""A user's project in a folder: app modules, and real workers that run them."""

import itertools
import os
import runpy
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import celery.app.builtins  # noqa: F401 (Celery's own shared tasks must not count as a project's)
from celery._state import _on_app_finalizers

from tests.support.journal import Journal
from tests.support.waiting import TIMEOUT, wait_until

ROOT = Path(__file__).parents[2]
OURS, CELERY = "celery-wire", "celery"
MEASURING_COVERAGE = "COVERAGE_PROCESS_CONFIG" in os.environ

_CONSTRUCTORS = {
    OURS: "from celery_wire import *\napp = App({name!r}, {broker!r}, {backend!r}, **{settings!r})",
    CELERY: (
        "from celery import Celery\n"
        "app = Celery({name!r}, broker={broker!r}, backend={backend!r}, set_as_current=False)\n"
        "app.conf.update({settings!r})"
    ),
}
_PRELUDE = """
from tests.support import tasks
from tests.support.journal import Journal
journal = Journal({directory!r})
tasks.register(app, journal, **{task_options!r})
"""


class Process:
    """A command in a process group of its own, with all its output in `log`."""

    def __init__(self, command, directory, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self._popen = subprocess.Popen(
                command,
                cwd=directory,
                env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self._popen.poll() is None

    def wait_for_log(self, text, count=1):
        wait_until(lambda: not self.running or self.log.count(text) >= count)
        assert self.log.count(text) >= count, f"it exited without logging {text!r}"

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def wait(self):
        """The exit status."""
        return self._popen.wait(TIMEOUT)

    def stop(self):
        """Shut down warmly, and return the exit status."""
        self._popen.terminate()
        return self.wait()

    def try_to_stop(self):
        """Give it a few seconds to shut down, since a killed process saves no coverage data."""
        self._popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(3)

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal_group(signal.SIGKILL)
        self.wait()


class Project:
    """`library` is OURS or CELERY throughout."""

    def __init__(self, directory):
        self.directory = directory
        self.journal = Journal(directory)
        self._numbers = itertools.count(1)
        self._apps = []
        self._libraries = {}
        self._processes = []
        # Celery adds each task that lacks `shared=False` to every later app in this process.
        self._shared_tasks = set()

    def app(self, broker, backend=None, source="", library=OURS, **settings):
        """Write a module with an app, the tasks of `tasks.py` and `source`, and load it here.

        `source` can use `app`, `journal`, and with our library all that it exports.
        """
        name = f"proj{next(self._numbers)}"
        head = (_CONSTRUCTORS[library] + _PRELUDE).format(
            name=name,
            broker=broker,
            backend=backend,
            settings=settings,
            # Celery would otherwise add these tasks to every later app in this process.
            task_options={"shared": False} if library == CELERY else {},
            directory=str(self.directory),
        )
        self._libraries[name] = library
        return self.load(name, head + textwrap.dedent(source))["app"]

    def write(self, name, source):
        path = self.directory / f"{name}.py"
        path.write_text(textwrap.dedent(source))
        return path

    def load(self, name, source):
        """Write a module that has an `app`, run it here, and return its names."""
        before = set(_on_app_finalizers)
        names = runpy.run_path(str(self.write(name, source)), run_name=name)
        self._shared_tasks |= _on_app_finalizers - before
        self._apps.append(names["app"])
        return names

    def worker(self, app, *options):
        """Start the app's worker, and wait until it is ready. `options` replace the defaults."""
        library = self._libraries.get(app.main, OURS)
        defaults = ["-c", "1", "-l", "info", "-n", f"w{next(self._numbers)}@test"]
        if library == CELERY:
            defaults += ["--without-mingle", "--without-gossip"]
        worker = self.start(library, "-A", app.main, "worker", *defaults, *options)
        worker.wait_for_log(" ready.")
        return worker

    def start(self, program, *arguments):
        """Start a program of this Python environment in the project's folder."""
        command = [Path(sys.executable).with_name(program), *arguments]
        log_path = self.directory / f"{program}-{next(self._numbers)}.log"
        self._processes.append(Process(command, self.directory, log_path))
        return self._processes[-1]

    def run(self, program, *arguments):
        """Run a program to its end, and return its exit status and its output."""
        process = self.start(program, *arguments)
        return process.wait(), process.log

    def close(self):
        _on_app_finalizers.difference_update(self._shared_tasks)
        for process in self._processes:
            if MEASURING_COVERAGE:
                process.try_to_stop()
            process.kill()
            # pytest shows this if the test has failed.
            print(f"--- {process.log_path.name}\n{process.log}")
        for app in self._apps:
            if self._libraries.get(app.main) == CELERY:
                _stop_listening(app)
            app.close()


def _stop_listening(app):
    """Celery's results unsubscribe when they are collected, and hang if Redis has gone by then."""
    consumer = getattr(app.backend, "result_consumer", None)
    if getattr(consumer, "_pubsub", None):
        consumer.stop()
        consumer._pubsub = None
