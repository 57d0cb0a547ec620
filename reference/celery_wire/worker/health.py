"""A file that is fresh only while the worker consumes."""

import logging
import os
import time
from pathlib import Path

logger = logging.getLogger(__name__)

_TOUCH_INTERVAL = 1.0
# A healthy worker can wait `broker_timeout` for an answer, and touches nothing meanwhile.
_STALE_AFTER = 10.0


class HealthFile:
    def __init__(self, path: str | None) -> None:
        self._path = Path(path) if path else None
        self._touched_at: float | None = None

    def update(self, is_consuming: bool) -> None:
        if self._path is None:
            return
        now = time.monotonic()
        try:
            if not is_consuming:
                self._touched_at = None
                self._path.unlink(missing_ok=True)
            elif self._touched_at is None:
                self._touched_at = now
                self._path.write_text(f"{os.getpid()}\n")
            elif now - self._touched_at >= _TOUCH_INTERVAL:
                self._touched_at = now if self._path.exists() else None
                os.utime(self._path)
        except OSError as error:
            logger.warning("Cannot keep the health file: %s", error)


def ailment(path: Path) -> str | None:
    """Why the worker is not healthy, or None if it is."""
    try:
        age, pid = time.time() - path.stat().st_mtime, int(path.read_text())
    except (OSError, ValueError):
        return "the worker is not consuming"
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return "the worker has died"
    except PermissionError:
        pass
    return f"the worker has been stuck for {age:.0f} s" if age > _STALE_AFTER else None
