"""Runs an adapter in a container, through the `docker` command so that it has standard pipes."""

import os
import subprocess
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from signal import Signals

from celery_conform.servers.watchdog import Watchdog


class AdapterContainer:
    """The container of one adapter. A watchdog removes it if the suite is killed."""

    def __init__(self, image: str) -> None:
        self._image = image
        self._name = f"celery-conform-adapter-{uuid.uuid4().hex[:12]}"
        self._watchdog = Watchdog("container", self._name)

    def command(self, variables: Iterable[str]) -> list[str]:
        return [
            *("docker", "run", "--rm", "--interactive", f"--name={self._name}", "--network=host"),
            # With our user and the host's process ids, cases can signal and measure the adapter's
            # processes. The adapter is also not process 1, which has no default signal actions.
            *("--pid=host", f"--user={os.getuid()}:{os.getgid()}"),
            *(f"--env={name}" for name in variables),
            *("--", self._image),
        ]

    def pid(self) -> int:
        found = self._docker("inspect", "--format={{.Id}} {{.State.Pid}}")
        id, _, pid = found.strip().partition(" ")
        # If the suite is itself in a container, that id can belong to an unrelated process.
        with suppress(OSError):
            if id and id in Path(f"/proc/{pid}/cgroup").read_text():
                return int(pid)
        raise LookupError("the processes of the adapter's container cannot be seen from here")

    def signal(self, number: Signals) -> None:
        self._docker("kill", f"--signal={number.name}")

    def remove(self) -> None:
        with suppress(FileNotFoundError):  # Without `docker`, no container was created.
            self._docker("kill")
            self._docker("rm", "--force", "--volumes")
        self._watchdog.cancel()

    def _docker(self, *words: str) -> str:
        """A container that has already gone is no error."""
        return subprocess.run(["docker", *words, self._name], capture_output=True, text=True).stdout
