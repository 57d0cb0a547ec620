"""The prefetch to ask RabbitMQ for, which counts only messages, and counts all that are held."""

import time

from celery_wire.brokers.nonblocking import PrefetchLimit

# Seconds after the last large message for which the prefetch stays low.
_LOW_SECONDS = 10


class RabbitPrefetch:
    """Lowers the worker's limit for large messages, and raises it for those that only wait."""

    def __init__(self) -> None:
        self.limit = PrefetchLimit(0)
        # While large messages come, the prefetch that keeps them within the byte budget.
        self._for_large: int | None = None
        self._large_seen_at = 0.0
        self._extra = 0

    def messages(self, waiting: int) -> int:
        """`waiting` is how many messages are held that need no pool process."""
        if self._for_large and time.monotonic() - self._large_seen_at > _LOW_SECONDS:
            self._for_large = None
        # It changes in steps, since each change costs a consumer or a channel.
        if not self._extra * 3 // 4 <= waiting <= self._extra or not waiting:
            self._extra = waiting + waiting // 8
        wanted = min(self.limit.messages, self._for_large or self.limit.messages)
        return wanted and wanted + self._extra

    def exceeds_byte_budget(self, size: int, held: int, held_bytes: int, queues: int) -> bool:
        """A message has come, and is among those held. If so, `messages` falls."""
        limit = self.limit
        if size * limit.messages > limit.bytes:
            self._large_seen_at = time.monotonic()
        if held_bytes <= limit.bytes or held <= limit.minimum:
            return False
        self._large_seen_at = time.monotonic()
        fitting = max(limit.bytes // (size * queues or 1), limit.minimum)
        self._for_large = min(fitting, self._for_large or limit.messages)
        return True
