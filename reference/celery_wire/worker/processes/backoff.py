"""Pauses before a child that keeps dying is started again."""

import logging

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0


class Backoff:
    """Each pause is twice the last, until a child has proved healthy."""

    def __init__(self) -> None:
        self._pause = 0.0

    def failed(self, what_happened: str) -> float:
        """Logs it, and returns the seconds to wait."""
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        logger.error("%s. The next one starts in %.1f s", what_happened, self._pause)
        return self._pause

    def reset(self) -> None:
        self._pause = 0.0
