"""Tasks that wait in the worker, as they do in Celery's, because RabbitMQ will not park them.

That is so in an alarm, at a limit, and for a user who lacks a permission. Tasks of a temporary
queue always wait here. Their messages stay unacknowledged, so a crash loses none unless their
queue ends with the worker.
"""

import asyncio
import heapq
import itertools
import logging
import math
import time
from collections.abc import Callable

from celery_wire.brokers.rabbitmq.consumer_channel import Held

logger = logging.getLogger(__name__)

# Seconds between attempts to park one of them, which tell when parking works again.
_RETRY_INTERVAL = 2
# No more are passed on in one turn of the event loop.
_MOST_AT_ONCE = 200


class UnparkedTasks:
    """Passes each message on again when it is due, or as soon as it can be parked."""

    def __init__(self, receive: Callable[[Held], None], can_ever_park: bool = True) -> None:
        self._receive = receive
        # When each is due, and a number that keeps the order of those due together.
        self._heap: list[tuple[float, int, Held]] = []
        self._numbers = itertools.count()
        self._can_park = can_ever_park
        self._has_warned = False
        self._failed_at = 0.0
        self._retry_at = 0.0 if can_ever_park else math.inf
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, held: Held, until: float) -> None:
        held.channel.waiting.add(held.message.tag)
        heapq.heappush(self._heap, (until, next(self._numbers), held))
        if self._heap[0][2] is held:
            self._set_timer()

    def parking_failed(self, cause: object) -> None:
        self._can_park, self._failed_at = False, time.time()
        self._retry_at = self._failed_at + _RETRY_INTERVAL
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Tasks that are not due wait in this worker's memory: %s", cause)

    def parking_worked(self) -> None:
        # One parking queue can work while another is full.
        if not self._can_park and time.time() - self._failed_at >= _RETRY_INTERVAL:
            self._can_park = True
            self._set_timer()

    def remove(self, is_unwanted: Callable[[Held], bool]) -> list[Held]:
        entries = sorted(self._heap)
        self._heap = [entry for entry in entries if not is_unwanted(entry[2])]
        removed = [held for _, _, held in entries if is_unwanted(held)]
        for held in removed:
            held.channel.waiting.discard(held.message.tag)
        return removed

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._heap:
            when = 0 if self._can_park else min(self._heap[0][0], self._retry_at)
            delay = max(when - time.time(), 0)
            self._timer = asyncio.get_running_loop().call_later(delay, self._pass_on)

    def _pass_on(self) -> None:
        now = time.time()
        for _ in range(min(len(self._heap), _MOST_AT_ONCE)):
            if not self._can_park and self._heap[0][0] > now:
                if now < self._retry_at:
                    break
                self._retry_at = now + _RETRY_INTERVAL
            held = heapq.heappop(self._heap)[2]
            held.channel.waiting.discard(held.message.tag)
            self._receive(held)
        self._set_timer()
