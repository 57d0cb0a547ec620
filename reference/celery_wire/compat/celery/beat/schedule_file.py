"""The file of Celery's default scheduler, which replicas may share or be unable to write.

The scheduler works on a copy in memory. The file carries its last runs over from Celery's beat,
and back to it.
"""

import dbm
import fcntl
import logging
import os
import shelve
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger(__name__)

_LOCK_ATTEMPTS = 50
_LOCK_PAUSE = 0.02


class ScheduleFile(dict[str, Any]):
    """As much of a shelf as PersistentScheduler uses."""

    def __init__(self, path: str, is_read_only: bool) -> None:
        self._path = os.fspath(path)
        self._has_warned = False
        self._is_read_only = is_read_only
        try:
            if dbm.whichdb(self._path):
                with self._shelf("r") as shelf:
                    self.update(shelf)
        except Exception as error:  # Unpickling can raise anything.
            self.clear()
            logger.warning("Beat cannot read the schedule file %s: %r", self._path, error)

    def sync(self) -> None:
        if self._is_read_only:
            return
        try:
            with self._shelf("n") as shelf:
                shelf.update(self)
        except Exception as error:
            if not self._has_warned:
                logger.warning("Beat goes on without the schedule file %s: %r", self._path, error)
            self._has_warned = True

    def close(self) -> None:
        """It is open only while it is read or written."""

    @contextmanager
    def _shelf(self, flag: Any) -> Iterator[shelve.Shelf[Any]]:
        # The directory is locked, since each kind of dbm has files of other names.
        directory = os.open(os.path.dirname(self._path) or ".", os.O_RDONLY)
        try:
            _lock(directory)
            with shelve.open(self._path, flag) as shelf:
                yield shelf
        finally:
            os.close(directory)


def _lock(descriptor: int) -> None:
    """It gives up after a second, so that a beat that is paused holds up no other."""
    for _ in range(_LOCK_ATTEMPTS):
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_LOCK_PAUSE)
        except OSError:  # Some file systems have no locks.
            return
