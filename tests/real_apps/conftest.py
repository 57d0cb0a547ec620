"""Public apps, which `tox -e real-apps` installs in folders of its own environment."""

import sys
from pathlib import Path

import pytest

from tests.support.project import Process
from tests.support.waiting import wait_until

# These programs are large, and slow to start.
TIMEOUT = 600


class Installation:
    """The programs of one app's Python environment, run in one folder."""

    def __init__(self, name, directory):
        self._programs = Path(sys.prefix, name, "bin")
        self._directory = directory
        self._processes = []

    def start(self, program, *arguments):
        log_path = self._directory / f"{program}-{len(self._processes)}.log"
        command = [self._programs / program, *arguments]
        self._processes.append(Process(command, self._directory, log_path))
        return self._processes[-1]

    def run(self, program, *arguments):
        """Run a program that has to succeed, and return its output."""
        process = self.start(program, *arguments)
        wait_until(lambda: not process.running, TIMEOUT)
        assert process.wait() == 0
        return process.log

    def wait_until(self, condition, *processes):
        """Fails as soon as one of the processes exits."""
        wait_until(lambda: condition() or not all(each.running for each in processes), TIMEOUT)
        assert all(each.running for each in processes)

    def path(self, program):
        return self._programs / program

    def close(self):
        for process in self._processes:
            process.kill()
            # pytest shows this if the test has failed.
            print(f"--- {process.log_path.name}\n{process.log}")


@pytest.fixture
def installed(tmp_path, stack):
    """Call it with an app's name. Name it after the fixtures of servers."""

    def open_installation(name):
        installation = Installation(name, tmp_path)
        stack.callback(installation.close)
        return installation

    return open_installation
