"""One timeout that covers several waits."""

import math
import time

from celery_wire.protocol.times import Duration, as_seconds


class Deadline:
    """The moment `timeout` seconds from now, on the monotonic clock. None means never."""

    def __init__(self, timeout: Duration | None) -> None:
        self._at = time.monotonic() + (math.inf if timeout is None else as_seconds(timeout))

    @property
    def remaining(self) -> float:
        """The seconds that are left, or 0 once the deadline has passed."""
        return max(self._at - time.monotonic(), 0.0)
