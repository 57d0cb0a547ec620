"""Pacing and logging the attempts to reach a server that is unreachable."""

import logging
import time

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
# Short, so that a worker renews its lease before its peers take it for dead.
_LONGEST_PAUSE = 1.0
_REMINDER_INTERVAL = 60


class Outage:
    """Logs the start and the end of an outage once, however many attempts fail in between."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._since: float | None = None
        self._retry_at = self._remind_at = 0.0

    @property
    def ongoing(self) -> bool:
        return self._since is not None

    @property
    def seconds(self) -> float:
        return 0.0 if self._since is None else time.monotonic() - self._since

    @property
    def pause(self) -> float:
        """Seconds until the next attempt may be made."""
        return 0.0 if self._since is None else max(self._retry_at - time.monotonic(), 0.0)

    def failed(self, error: Exception) -> None:
        now = time.monotonic()
        if self._since is None:
            self._since = self._remind_at = now
        if now >= self._remind_at:
            logger.warning("Trying again: %s", error)
            self._remind_at = now + _REMINDER_INTERVAL
        self._retry_at = now + min(max(now - self._since, _FIRST_PAUSE), _LONGEST_PAUSE)

    def ended(self) -> None:
        if self._since is not None:
            logger.warning("The %s is back, after %.1f s", self._subject, self.seconds)
            self._since = None
