"""Pid files, and the names of a node's files."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from celery_wire.errors import ConfigurationError


def expand_path(template: str, node: str, index: int = 0) -> Path:
    """As in Celery: %p is the node, %n its name, %h its host, %d the domain, %i the process."""
    name, _, host = node.partition("@")
    parts = {"p": node, "n": name, "h": host, "d": host.partition(".")[2], "%": "%"}
    parts |= {"i": str(index), "I": f"-{index}" if index else ""}
    return Path(re.sub(r"%([pnhdiI%])", lambda match: parts[match[1]], template))


@contextmanager
def holding_pidfile(path: Path | None) -> Iterator[None]:
    """Write and lock the pid file within the block.

    The lock ends with the process, so a file that a crash left behind does not block a restart.
    """
    if path is None:
        yield
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise ConfigurationError(f"cannot write the pid file {path}: {error.strerror}") from None
    with file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise ConfigurationError(
                f"already running, as pid {owner_of(path)}: see {path}"
            ) from None
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def owner_of(path: Path) -> int | None:
    """The pid of the process that holds the file's lock, if any.

    Without the lock, the pid in the file may have been reused by an unrelated process.
    """
    try:
        with path.open() as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                return int(file.read())
    except (FileNotFoundError, ValueError):
        pass
    return None
