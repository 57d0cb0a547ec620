"""Cleans up after a process that had no chance to, as when it is killed.

This file is also the watchdog's program, run by path so that it loads nothing else of the suite.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal


@contextmanager
def watching(kind: Literal["directory", "container"], name: str) -> Iterator[int]:
    """Remove a directory or container if we die in the block.

    Yields a process group. Its members are out of reach of the terminal's Ctrl-C, and are killed
    when the block ends or we die.
    """
    watchdog = subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid()), kind, name],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        yield watchdog.pid
    finally:
        os.killpg(watchdog.pid, signal.SIGKILL)
        watchdog.wait()


def _remove_directory(path: str) -> None:
    group = os.getpgrp()
    # A group's leader cannot leave it, so a child does, and outlives the rest.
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
    parent, kind, name = sys.argv[1:]
    # A pipe would not do: the parent's forked children would hold it open.
    while os.getppid() == int(parent):
        time.sleep(0.2)
    {"directory": _remove_directory, "container": _remove_container}[kind](name)
