"""Brokers as child processes, with no root and no Docker."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from celery_conform.servers import rabbitmq_server, redis_server
from celery_conform.servers.base import (
    LOOPBACK,
    START_TIMEOUT,
    STOP_TIMEOUT,
    Broker,
    Server,
    ServerError,
    Tls,
    reserved_port,
)
from celery_conform.servers.builds import chosen
from celery_conform.servers.install import installed
from celery_conform.servers.watchdog import Watchdog


class Process:
    """A program that can be stopped and started again, and logs to a file."""

    origin = "local"

    def __init__(self, command: list[str], env: dict[str, str], log: Path, group: int) -> None:
        self._command = command
        self._env = env
        self._log = log
        self._group = group
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("ab") as log:
            try:
                self._child = subprocess.Popen(
                    self._command,
                    env=self._env,
                    cwd=self._log.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=self._group,
                )
            except OSError as error:
                raise ServerError(f"Could not run {self._command[0]}: {error}") from None

    def stop(self, kill: bool) -> None:
        if self._child is None:
            return
        if not kill:
            self._child.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(STOP_TIMEOUT)
        self._child.kill()
        self._child.wait()

    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def run_tool(self, program: str, *arguments: str) -> None:
        try:
            subprocess.run(
                [Path(self._command[0]).with_name(program), *arguments],
                env=self._env,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=START_TIMEOUT,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            output = getattr(error, "output", None) or ""
            raise ServerError(f"Could not run {program}: {error}\n{output}") from None


class Workspace:
    """The directory, ports and processes of one broker, all given up when `stack` closes."""

    def __init__(self, broker: Broker, stack: ExitStack) -> None:
        self.prefix = installed(broker)
        temporary = tempfile.TemporaryDirectory(prefix=f"celery-conform-{broker}-")
        self.directory = Path(stack.enter_context(temporary))
        watchdog = Watchdog("directory", str(self.directory))
        stack.callback(watchdog.cancel)
        self._group = watchdog.group
        self._stack = stack

    def port(self) -> int:
        return self._stack.enter_context(reserved_port())

    def file(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text)
        return str(self.directory / name)

    def process(self, program: str, arguments: list[str], env: dict[str, str]) -> Process:
        # The user's own RABBITMQ_* and ERL_* variables must not reach this broker.
        base = {
            "PATH": os.pathsep.join([str(self.prefix / "bin"), os.environ.get("PATH", os.defpath)]),
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
        }
        log = self.directory / f"{Path(program).name}.log"
        process = Process([str(self.prefix / program), *arguments], base | env, log, self._group)
        self._stack.callback(process.stop, kill=True)
        return process


@contextmanager
def prepare(broker: Broker, persistent: bool, tls: Tls | None) -> Iterator[Server]:
    """A server that is ready to be started."""
    with ExitStack() as stack:
        space = Workspace(broker, stack)
        yield _redis(space, persistent, tls) if broker == "redis" else _rabbitmq(space, tls)


def _redis(space: Workspace, persistent: bool, tls: Tls | None) -> Server:
    port = space.port()
    tls_port = space.port() if tls else None
    arguments = ["--bind", LOOPBACK, "--port", str(port), *redis_server.options(persistent)]
    if tls:
        arguments += [
            *("--tls-port", str(tls_port)),
            *("--tls-cert-file", os.path.abspath(tls.certificate)),
            *("--tls-key-file", os.path.abspath(tls.key)),
            *("--tls-ca-cert-file", os.path.abspath(tls.ca)),
            *("--tls-auth-clients", "yes" if tls.verifies_clients else "no"),
        ]
    process = space.process(f"bin/{chosen('redis').program}", arguments, {"LC_ALL": "C"})
    return redis_server.RedisServer(process, port, tls_port)


def _rabbitmq(space: Workspace, tls: Tls | None) -> Server:
    if any(character.isspace() for character in str(space.prefix)):
        raise ServerError(
            f"RabbitMQ's scripts cannot run from {space.prefix}, because of the space in it. "
            "Set XDG_CACHE_HOME to a directory without one."
        )
    port, management_port = space.port(), space.port()
    tls_port = space.port() if tls else None
    settings: dict[str, object] = {
        "listeners.tcp.default": f"{LOOPBACK}:{port}",
        "management.tcp.ip": LOOPBACK,
        "management.tcp.port": management_port,
    }
    if tls:
        settings |= {
            "listeners.ssl.default": f"{LOOPBACK}:{tls_port}",
            "ssl_options.certfile": os.path.abspath(tls.certificate),
            "ssl_options.keyfile": os.path.abspath(tls.key),
            "ssl_options.cacertfile": os.path.abspath(tls.ca),
            "ssl_options.verify": "verify_peer" if tls.verifies_clients else "verify_none",
            "ssl_options.fail_if_no_peer_cert": str(tls.verifies_clients).lower(),
        }
    env = {
        "ERL_EPMD_PORT": str(_start_epmd(space)),
        # Erlang's own epmd would be a daemon, and outlive us.
        "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_DIST_PORT": str(space.port()),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        # With this the script becomes the Erlang VM, so that our signals reach the broker itself.
        "RABBITMQ_ALLOW_INPUT": "true",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"-noinput {rabbitmq_server.ERLANG_FLAGS}",
        "RABBITMQ_CONFIG_FILE": space.file(
            "rabbitmq.conf", rabbitmq_server.configuration(settings)
        ),
        "RABBITMQ_ENABLED_PLUGINS_FILE": space.file("plugins", rabbitmq_server.ENABLED_PLUGINS),
        "RABBITMQ_MNESIA_BASE": str(space.directory / "data"),
        "RABBITMQ_LOG_BASE": str(space.directory / "log"),
        "RABBITMQ_LOGS": "-",
    }
    process = space.process("lib/rabbitmq/sbin/rabbitmq-server", [], env)
    return rabbitmq_server.RabbitMQServer(process, port, management_port, tls_port)


def _start_epmd(space: Workspace) -> int:
    """Start the name server that an Erlang node registers with, and return its port."""
    port = space.port()
    epmd = space.process("bin/epmd", ["-address", LOOPBACK, "-port", str(port)], {})
    epmd.start()
    deadline = time.monotonic() + START_TIMEOUT
    while epmd.is_running() and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return port
        time.sleep(0.01)
    raise ServerError(f"RabbitMQ's epmd did not start. Its output:\n{epmd.output()}")
