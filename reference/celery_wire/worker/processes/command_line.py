"""Running this process's own command line again: in its place, or in the background."""

import logging
import os
import sys
from typing import NoReturn

from celery_wire.errors import ConfigurationError

# The command line may change the directory, by a relative path.
_STARTED_IN = os.getcwd()
DETACH_FLAGS = ("--detach", "-D")
_DETACH_VARIABLES = ("CELERY_WORKER_DETACH", "CELERY_BEAT_DETACH")


def restart() -> NoReturn:
    # What was purged at the start must not be purged again.
    words = [word for word in sys.orig_argv[1:] if word not in ("--purge", "--discard")]
    os.environ.pop("CELERY_WORKER_PURGE", None)
    logging.shutdown()
    os.chdir(_STARTED_IN)
    os.execv(sys.executable, [sys.executable, *words])


def detach(python: str | None) -> None:
    """The new process has a session of its own, and no terminal."""
    words = [python or sys.executable, *(w for w in sys.orig_argv[1:] if w not in DETACH_FLAGS)]
    streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
    variables = {name: value for name, value in os.environ.items() if name not in _DETACH_VARIABLES}
    os.chdir(_STARTED_IN)
    try:
        os.posix_spawnp(words[0], words, variables, file_actions=streams, setsid=True)
    except OSError as error:
        raise ConfigurationError(f"cannot start {words[0]}: {error.strerror}") from None
