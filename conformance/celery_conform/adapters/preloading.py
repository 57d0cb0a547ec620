"""Starts the adapters of a manifest that has `preload`, by asking fork_server.py for them."""

import json
import os
import select
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import Signals

from celery_conform.adapters.manifest import Manifest, expand
from celery_conform.servers.watchdog import Watchdog

PROGRAM = Path(__file__).with_name("fork_server.py")
ENDED = "the process that imports the `preload` modules has ended; remove `preload` to see why"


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
            raise OSError(ENDED)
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
        with theirs, ExitStack() as stack:
            stack.enter_context(self._requests)
            temporary = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="conform-", ignore_cleanup_errors=True)
            )
            # While an import hangs, the server would not notice that the suite was killed.
            watchdog = Watchdog("directory", temporary)
            stack.callback(watchdog.cancel)
            self._process = subprocess.Popen(
                [python, str(PROGRAM), script, *manifest.preload],
                cwd=manifest.directory,
                env={**environment, "TMPDIR": temporary},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=watchdog.group,
            )
            self._cleanup = stack.pop_all()

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], group: int, timeout: float
    ) -> ForkedProcess:
        try:
            return self._request(command, environment, group, timeout)
        except ConnectionError:
            raise OSError(ENDED) from None

    def _request(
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
        self._cleanup.close()
        self._process.wait()
