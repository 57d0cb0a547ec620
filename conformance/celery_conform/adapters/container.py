"""An adapter's container, run by the `docker` command so that its input and output are pipes."""

import os
import subprocess
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from signal import Signals

from celery_conform.servers.watchdog import Watchdog


class AdapterContainer:
    def __init__(self, image: str) -> None:
        self._image = image
        self._name = f"celery-conform-adapter-{uuid.uuid4().hex[:12]}"
        self._watchdog = Watchdog("container", self._name)

    def command(self, variables: Iterable[str]) -> list[str]:
        return [
            *("docker", "run", "--rm", "--interactive", f"--name={self._name}", "--network=host"),
            # As our user and among our processes, so that cases can signal and measure them. It
            # also keeps the adapter from being process 1, which signals treat differently.
            *("--pid=host", f"--user={os.getuid()}:{os.getgid()}"),
            *(f"--env={name}" for name in variables),
            *("--", self._image),
        ]

    def pid(self) -> int:
        found = self._docker("inspect", "--format={{.Id}} {{.State.Pid}}")
        id, _, pid = found.strip().partition(" ")
        # The engine's numbers can name other processes here, as inside another container.
        with suppress(OSError):
            if id and id in Path(f"/proc/{pid}/cgroup").read_text():
                return int(pid)
        raise LookupError("the processes of the adapter's container cannot be seen from here")

    def signal(self, number: Signals) -> None:
        self._docker("kill", f"--signal={number.name}")

    def remove(self) -> None:
        with suppress(FileNotFoundError):  # With no `docker`, nothing was made.
            self._docker("kill")
            self._docker("rm", "--force", "--volumes")
        self._watchdog.cancel()

    def _docker(self, *words: str) -> str:
        """A container that has already gone is no error."""
        return subprocess.run(["docker", *words, self._name], capture_output=True, text=True).stdout
