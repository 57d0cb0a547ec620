"""Removes a directory or a container after the process that owned it is killed.

This file is also the watchdog's program, run by path so that it loads nothing else of the suite.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Literal

# Every adapter has a watchdog, so it waits in a Python that has imported almost nothing.
# It cannot wait on a pipe, which the parent's forked children would hold open.
WAIT_THEN_RUN = """
import os, sys, time
while os.getppid() == int(sys.argv[1]):
    time.sleep(0.2)
os.execv(sys.argv[2], sys.argv[2:])
"""


class Watchdog:
    """Removes a directory or a container if this process exits before calling `cancel`.

    Processes started in its `group` are out of reach of the terminal's Ctrl-C. They are killed
    when it is cancelled, and before it removes a directory.
    """

    def __init__(self, kind: Literal["directory", "container"], name: str) -> None:
        remove = [sys.executable, "-P", __file__, kind, name]
        self._process = subprocess.Popen(
            [sys.executable, "-IS", "-c", WAIT_THEN_RUN, str(os.getpid()), *remove],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.group = self._process.pid

    def cancel(self) -> None:
        os.killpg(self.group, signal.SIGKILL)
        self._process.wait()


def _remove_directory(path: str) -> None:
    group = os.getpgrp()
    # The watchdog leads the group and cannot leave it. A child leaves it, and then kills the group.
    if os.fork() == 0:
        os.setsid()
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        for _ in range(50):  # A dying broker can still finish a write.
            shutil.rmtree(path, ignore_errors=True)
            if not os.path.exists(path):
                break
            time.sleep(0.1)


def _remove_container(name: str) -> None:
    from docker.errors import NotFound
    from testcontainers.core.docker_client import DockerClient

    api = DockerClient().client.api
    for _ in range(50):  # The engine may still be creating it.
        with suppress(NotFound):
            api.remove_container(name, force=True, v=True)
            break
        time.sleep(0.2)


if __name__ == "__main__":
    kind, name = sys.argv[1:]
    {"directory": _remove_directory, "container": _remove_container}[kind](name)
