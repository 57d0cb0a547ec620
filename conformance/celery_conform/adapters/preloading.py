"""Starts the adapters of a manifest that has `preload`, by asking fork_server.py for them."""

import json
import os
import select
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from signal import Signals

from celery_conform.adapters.manifest import Manifest, expand

PROGRAM = Path(__file__).with_name("fork_server.py")


class ForkedProcess:
    """The part of `subprocess.Popen` that an adapter needs, for a process that is not our child."""

    def __init__(self, link: socket.socket, stdin: int, stdout: int) -> None:
        self.stdin = os.fdopen(stdin, "wb")
        self.stdout = os.fdopen(stdout, "rb")
        # Unbuffered, so that `poll` sees an exit status that came right after the id.
        self._link = os.fdopen(link.detach(), "rb", buffering=0)
        self._status: int | None = None
        self.pid = self._read_number()

    def _read_number(self) -> int:
        if not (line := self._link.readline()):
            raise OSError("the process that imported the `preload` modules has ended")
        return int(line)

    def poll(self) -> int | None:
        if self._status is None and select.select([self._link], [], [], 0)[0]:
            self.wait()
        return self._status

    def wait(self) -> int:
        if self._status is None:
            with self._link:
                self._status = self._read_number()
        return self._status

    def send_signal(self, number: Signals) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class ForkServer:
    """A Python process that has imported the manifest's `preload` modules."""

    def __init__(self, manifest: Manifest, environment: Mapping[str, str]) -> None:
        python, script = expand(manifest.command)[:2]
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [python, str(PROGRAM), script, *manifest.preload],
                cwd=manifest.directory,
                env=environment,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], group: int, timeout: float
    ) -> ForkedProcess:
        link, their_link = socket.socketpair()
        (their_input, stdin), (stdout, their_output) = os.pipe(), os.pipe()
        try:
            socket.send_fds(
                self._requests, [b"?"], [their_link.fileno(), their_input, their_output]
            )
        finally:
            their_link.close()
            os.close(their_input)
            os.close(their_output)
        details = {"arguments": command[1:], "environment": environment, "group": group}
        link.sendall(json.dumps(details).encode() + b"\n")
        if not select.select([link], [], [], timeout)[0]:
            raise TimeoutError(f"importing the `preload` modules takes over {timeout:g} s")
        return ForkedProcess(link, stdin, stdout)

    def close(self) -> None:
        self._requests.close()
        self._process.kill()
        self._process.wait()
