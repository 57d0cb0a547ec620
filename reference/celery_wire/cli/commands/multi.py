"""`celery-wire multi`: several workers in the background, on one machine."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click
from msgspec import Struct

from celery_wire.cli.app_options import AppOptions, app_options
from celery_wire.cli.pidfile import expand_path, owner_of
from celery_wire.protocol.text import printable
from celery_wire.worker.health import why_unhealthy
from celery_wire.worker.main import node_name

_POLL_INTERVAL = 0.05
_START_TIMEOUT = 120
_MASK = "\0"
# Celery's names. Our `stop` waits too.
_OTHER_NAMES = {"stopwait": "stop", "stop_verify": "stop"}


class _Node(Struct, frozen=True):
    """One worker: its name, its command line options and its files."""

    name: str
    options: list[str]
    pidfile: Path
    logfile: Path
    health_file: Path


class _PassingOptionsOn(click.Command):
    """A command that leaves unknown short options intact, to pass them to the workers."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click would read -Q:web as several one-letter flags, and take its "b" for our -b.
        masked = [_MASK + word if re.match(r"-[^-Abf].", word) else word for word in args]
        rest = super().parse_args(ctx, masked)
        ctx.params["words"] = [word.removeprefix(_MASK) for word in ctx.params["words"]]
        return rest


@click.command(cls=_PassingOptionsOn, context_settings={"ignore_unknown_options": True})
@click.argument("action", type=click.Choice(["start", "stop", "restart", "kill", *_OTHER_NAMES]))
@click.argument("words", metavar="NODE... [WORKER OPTION]...", nargs=-1, type=click.UNPROCESSED)
@click.option("-n", "--hostname", default="%h", help="What follows the @ in each node's name.")
@click.option("--workdir", type=click.Path(exists=True, file_okay=False))
@click.option("--pidfile", default="%n.pid", show_default=True)
@click.option("-f", "--logfile", default="%n%I.log", show_default=True)
@click.option("--health-file", help="[default: beside the pid file]")
@app_options
@click.pass_obj
def multi(
    outer: AppOptions,
    /,
    action: str,
    words: Sequence[str],
    hostname: str,
    workdir: str | None,
    pidfile: str,
    logfile: str,
    health_file: str | None,
    **inner: str,
) -> None:
    """Start, stop or restart workers. NODE is a name, or how many to run.

    An option such as -c:w1,w2 4 or -c:1-3 4 is for those nodes only.
    """
    if workdir:
        os.chdir(workdir)
    nodes = list(_nodes(words, hostname, pidfile, logfile, health_file))
    options, action = outer.with_options(inner), _OTHER_NAMES.get(action, action)
    starts = action in ("start", "restart")
    if not nodes:
        raise click.UsageError("name the nodes first, as in: multi start w1 w2 -c 4")
    if len({path for node in nodes for path in (node.pidfile, node.health_file)}) < 2 * len(nodes):
        raise click.UsageError("each node needs its own pid file and health file: use %n in them")
    if starts and not options.app:
        raise click.UsageError("name the app with -A")
    # One at a time for a restart, so that the others go on working.
    for batch in [[node] for node in nodes] if action == "restart" else [nodes]:
        if action != "start":
            _stop(batch, signal.SIGKILL if action == "kill" else signal.SIGTERM)
        if starts:
            _start(batch, options)


def _nodes(
    words: Sequence[str], host: str, pidfile: str, logfile: str, health_file: str | None
) -> Iterator[_Node]:
    count = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    names = list(words[:count])
    if len(names) == 1 and names[0].isdecimal():
        names = [f"celery{number}" for number in range(1, int(names[0]) + 1)]
    for number, name in enumerate(names, 1):
        node = node_name(name if "@" in name else f"{name}@{host}", socket.gethostname())
        health = health_file or f"{pidfile.removesuffix('.pid')}.health"
        options = ["-n", node, "--pidfile", pidfile, "--logfile", logfile, "--health-file", health]
        options += _options_for({name, node, str(number)}, words[count:])
        paths = (expand_path(template, node) for template in (pidfile, logfile, health))
        yield _Node(node, options, *paths)


def _options_for(names: set[str], words: Sequence[str]) -> list[str]:
    """The worker options for one node. Its own come last, so that they override the common ones."""
    common: list[str] = []
    own: list[str] = []
    current = common
    for word in words:
        if addressed := re.fullmatch(r"(--?[\w-]+):([^=]+)(?:=(.*))?", word):
            current = own if names & _addressees(addressed[2]) else []
            current.extend(filter(None, (addressed[1], addressed[3])))
        else:
            current = common if word.startswith("-") else current
            current.append(word)
    return common + own


def _addressees(text: str) -> set[str]:
    """Names, numbers and ranges of numbers, with commas between."""
    names = set(text.split(","))
    for name in list(names):
        if span := re.fullmatch(r"(\d+)-(\d+)", name):
            names.update(map(str, range(int(span[1]), int(span[2]) + 1)))
    return names


def _start(nodes: list[_Node], options: AppOptions) -> None:
    started = []
    for node in nodes:
        if pid := owner_of(node.pidfile):
            click.echo(printable(f"{node.name}: already running, as pid {pid}"))
            continue
        node.logfile.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "celery_wire", "-A", str(options.app), "worker"]
        command += node.options
        with node.logfile.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # Anyone on the machine can read a command line, and URLs hold passwords.
                env=os.environ | options.environment,
            )
        started.append((node, process))
    are_up = [_wait_until_consuming(node, process) for node, process in started]
    if not all(are_up):
        raise SystemExit(1)


def _wait_until_consuming(node: _Node, process: "subprocess.Popen[bytes]") -> bool:
    deadline = time.monotonic() + _START_TIMEOUT
    while why_unhealthy(node.health_file):
        if process.poll() is not None or time.monotonic() > deadline:
            click.echo(printable(f"{node.name}: did not start. {node.logfile} ends:"), err=True)
            for line in node.logfile.read_text(errors="replace").splitlines()[-10:]:
                click.echo(f"  {printable(line)}", err=True)
            return False
        time.sleep(_POLL_INTERVAL)
    click.echo(printable(f"{node.name}: started, as pid {process.pid}"))
    return True


def _stop(nodes: list[_Node], number: int) -> None:
    pids = [owner_of(node.pidfile) for node in nodes]
    for pid in filter(None, pids):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
    for node, owner in zip(nodes, pids, strict=True):
        while owner_of(node.pidfile):
            time.sleep(_POLL_INTERVAL)
        click.echo(printable(f"{node.name}: {'stopped' if owner else 'not running'}"))
