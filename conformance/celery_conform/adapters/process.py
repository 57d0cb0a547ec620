"""Starts an adapter, exchanges JSON lines with it, and ends it."""

import contextlib
import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from signal import Signals
from typing import Any, TypeVar

import psutil

from celery_conform.adapters.container import AdapterContainer
from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.preloading import ForkedProcess, ForkServer
from celery_conform.printable import printable
from celery_conform.servers.watchdog import Watchdog
from celery_conform.wire.messages import Fields, read_json

SETTINGS_VARIABLE = "CELERY_CONFORM"
MARKER = b"@conform "
# Far from UTC, so that an implementation that mistakes local time for UTC fails a case.
TIME_ZONE = "Asia/Tokyo"
# Celery prefers these to its settings, so an adapter would take tasks from the user's own broker.
OVERRIDES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
    "CELERY_CONFIG_MODULE",
    "CELERY_LOADER",
)
LOG_LINES_KEPT = 40
# Most waits end within milliseconds. A long one is polled less often, to save CPU time.
SHORTEST_POLL, LONGEST_POLL = 0.002, 0.04
STEP_SECONDS = 20
START_SECONDS = 60

T = TypeVar("T")


class AdapterWillNotStart(Exception):
    """The adapter never said that it was ready."""


def inherited_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in OVERRIDES}
    return kept | {"TZ": TIME_ZONE}


class Adapter:
    """A running adapter, with its child processes and its most recent output."""

    def __init__(
        self,
        manifest: Manifest,
        role: str,
        settings: Mapping[str, Any],
        timeout_scale: float,
        fork_server: ForkServer | None = None,
    ) -> None:
        self.role = role
        self.timeout_scale = timeout_scale
        self.timeout = STEP_SECONDS * timeout_scale
        self.start_timeout = START_SECONDS * timeout_scale
        self.log: deque[str] = deque(maxlen=LOG_LINES_KEPT)
        self._replies: deque[bytes] = deque()
        self._command = manifest.command_for(role)
        self._image = manifest.image
        self._directory = manifest.directory
        self._fork_server = fork_server
        self._environment = inherited_environment() | {SETTINGS_VARIABLE: json.dumps(settings)}
        self.start()

    def start(self) -> None:
        # The watchdog ends the adapter and removes its temporary files even if we are killed.
        self._temporary = tempfile.TemporaryDirectory(prefix="conform-", ignore_cleanup_errors=True)
        self._watchdog = Watchdog("directory", self._temporary.name)
        self._container = AdapterContainer(self._image) if self._image else None
        prefix = self._container.command(["TZ", SETTINGS_VARIABLE]) if self._container else []
        self._started_as = [*prefix, *self._command]
        try:
            self._process = self._spawn(self._environment | {"TMPDIR": self._temporary.name})
        except OSError as error:
            self._watchdog.cancel()
            self._clean_up()
            raise self._will_not_start(str(error)) from None
        self.killed = False
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _spawn(self, environment: dict[str, str]) -> subprocess.Popen[bytes] | ForkedProcess:
        group = self._watchdog.group
        if self._fork_server:
            return self._fork_server.start(self._started_as, environment, group, self.start_timeout)
        return subprocess.Popen(
            self._started_as,
            cwd=self._directory,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=group,
        )

    def _clean_up(self) -> None:
        if self._container:
            self._container.remove()
        self._temporary.cleanup()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                self.log.append(line.decode(errors="backslashreplace").rstrip())
                # The library's log may have left a line unfinished.
                _, marker, reply = line.partition(MARKER)
                if marker:
                    self._replies.append(reply)

    def _will_not_start(self, cause: str) -> AdapterWillNotStart:
        lines = [f"The adapter will not start: {cause}", f"Command: {shlex.join(self._started_as)}"]
        lines += ["Output:", *(f"    {line}" for line in list(self.log) or ["(none)"])]
        return AdapterWillNotStart("\n".join(map(printable, lines)))

    def wait_until_ready(self) -> None:
        try:
            self.until(lambda: self._replies, 'the line @conform {"ready": true}', starting=True)
            if not self.reply().get("ready"):
                raise AssertionError('its first reply is not {"ready": true}')
        except AssertionError as error:
            self.kill()
            raise self._will_not_start(str(error)) from None

    @property
    def pid(self) -> int:
        return self._container.pid() if self._container else self._process.pid

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def until(
        self,
        condition: Callable[[], T | None],
        what: str,
        *,
        starting: bool = False,
        outlives_adapter: bool = False,
        within: float = STEP_SECONDS,
    ) -> T:
        """Polls until the condition gives a true value, and returns that value.

        Fails the case on a timeout, or as soon as the adapter exits.
        """
        timeout = self.start_timeout if starting else within * self.timeout_scale
        deadline = time.monotonic() + timeout
        pause = SHORTEST_POLL
        while True:
            status = None if outlives_adapter else self.exit_status
            if status is not None:
                self._reader.join(timeout=1)
            if value := condition():
                return value
            if status is not None:
                raise AssertionError(
                    f"waited for {what}, but the {self.role} exited with status {status}"
                )
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {timeout:g} s in vain for {what}")
            time.sleep(pause)
            pause = min(pause * 1.25, LONGEST_POLL)

    def request(self, op: str, **fields: Any) -> None:
        assert self._process.stdin
        line = json.dumps({"op": op, **fields})
        self.log.append(f"(the suite asked: {line})")
        # If the adapter has exited, `reply` reports that with its exit status.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def reply(self) -> Fields:
        self.until(lambda: self._replies, "the adapter's reply")
        reply = read_json(self._replies.popleft())
        if not isinstance(reply, Fields):
            raise AssertionError(f"the adapter's reply is not a JSON object: {reply!r}")
        return reply

    def ask(self, op: str, **fields: Any) -> Fields:
        self.request(op, **fields)
        return self.reply()

    def close_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def signal(self, number: Signals) -> None:
        """Signals the main process only."""
        if self._container:
            self._container.signal(number)
        else:
            self._process.send_signal(number)

    def signal_all(self, number: Signals) -> None:
        """Signals the adapter and its children, but not the watchdog in their process group."""
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def memory(self) -> int:
        """The resident bytes of all its processes."""
        total = 0
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def _processes(self) -> list[psutil.Process]:
        if self.exit_status is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                main = psutil.Process(self.pid)
                return [main, *main.children(recursive=True)]
        return []

    def kill(self) -> None:
        """SIGKILL for the adapter and all that it started. Does nothing the second time."""
        if self.killed:
            return
        self.killed = True
        processes = [] if self._container else self._processes()
        self._watchdog.cancel()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        # Under a wrapper such as `uv run` the worker is a child process. Until it has exited, it
        # could still consume the next case's message.
        while any(map(_holds_its_sockets, processes)):
            time.sleep(0.005)
        self._clean_up()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()


def _holds_its_sockets(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
