"""A file that is locked and fresh only while the worker is ready."""

import fcntl
import logging
import os
import time
from pathlib import Path
from typing import TextIO

logger = logging.getLogger(__name__)

_TOUCH_INTERVAL = 1.0
_STALE_AFTER = 10.0


class HealthFile:
    """The worker's side of the file. `why_unhealthy` is the reader's."""

    def __init__(self, path: str | None) -> None:
        self._path = Path(path) if path else None
        self._file: TextIO | None = None
        self._touched_at = 0.0

    def update(self, is_ready: bool) -> None:
        if self._path is None:
            return
        now = time.monotonic()
        try:
            if not is_ready:
                self._remove(self._path)
            elif now - self._touched_at >= _TOUCH_INTERVAL:
                self._touched_at = now
                if not (self._file and self._path.exists()):
                    self._create(self._path)
                os.utime(self._path)
        except OSError as error:
            logger.warning("Cannot keep the health file: %s", error)

    def _create(self, path: Path) -> None:
        self._remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("x")
        # The lock ends with the process. Its pid would live on, in a zombie or a new container.
        fcntl.lockf(self._file, fcntl.LOCK_EX)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if self._file:
            self._file.close()
            self._file, self._touched_at = None, 0.0


def why_unhealthy(path: Path) -> str | None:
    """Why the worker is not healthy, or None if it is."""
    try:
        with path.open() as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return f"the worker has been stuck for {age:.0f} s" if age > _STALE_AFTER else None
    except FileNotFoundError:
        return "the worker is not consuming, or cannot store outcomes. Its log has the cause"
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"
    return "the worker has died"
