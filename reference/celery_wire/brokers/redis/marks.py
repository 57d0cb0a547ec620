"""Marking claims on Redis as at most once (SAFE-008).

A task starts only once Redis has confirmed its mark. Otherwise a worker that had lost its
connection could start a task that a peer then restores and runs again.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.entries import entry_suffix
from celery_wire.brokers.redis.held import Held, HeldClaims
from celery_wire.brokers.redis.leases import Leases
from celery_wire.brokers.redis.pipelined import RedisConnection
from celery_wire.concurrency import Background
from celery_wire.errors import BrokerMisconfigured, BrokerUnavailable, SendRefused
from celery_wire.protocol.routing import cut_off_queue

logger = logging.getLogger(__name__)

_RETRY_PAUSE = 0.25

# A claim, and the callback that learns whether it may start. None asks to remove its mark.
_Request = tuple[Held, Callable[[bool], None] | None]


class Marks:
    """Gathers the marks that are asked for, and sends them together."""

    def __init__(self, leases: Leases, held: HeldClaims) -> None:
        self._held = held
        self._leases = leases
        self._requests: list[_Request] = []
        self._sending = Background()
        self._has_warned = False

    def add(self, held: Held, answer: Callable[[bool], None] | None) -> None:
        held.is_marked = answer is not None
        self._requests.append((held, answer))

    def send(self, connection: RedisConnection | None) -> None:
        if self._requests:
            requests, self._requests = self._requests, []
            for batch in scripts.in_batches(requests, lambda request: len(request[0].raw)):
                self._sending.start(self._send(connection, batch))

    async def _send(self, connection: RedisConnection | None, requests: list[_Request]) -> None:
        try:
            may_start = await self._mark(connection, requests) if connection else []
        except (SendRefused, BrokerMisconfigured) as error:
            if not self._has_warned:
                logger.warning("At-most-once tasks run without a record of their start: %s", error)
            self._has_warned, may_start = True, [True] * len(requests)
            # As Celery does, so that none of them can start twice.
            for held in (held for held, answer in requests if answer):
                self._held.ack(held.delivery)
        except BrokerUnavailable:
            may_start = []
        for position, (_, answer) in enumerate(requests):
            if answer:
                answer(any(may_start[position : position + 1]))

    async def _mark(self, connection: RedisConnection, requests: list[_Request]) -> list[bool]:
        """Waits out a passing error, during which the task could not be restored either."""
        while True:
            try:
                return await self._mark_once(connection, [held for held, _ in requests])
            except BrokerUnavailable as error:
                if isinstance(error, BrokerMisconfigured) or not connection.is_open:
                    raise
            await asyncio.sleep(_RETRY_PAUSE)

    async def _mark_once(self, connection: RedisConnection, claims: list[Held]) -> list[bool]:
        # Each claim as it is now, since a later request for it may have overtaken this one.
        current = [held for held in claims if self._held.get(held.delivery) is held]
        wanted = [
            (h.tag, h.is_marked, h.list.suffix, cut_off_suffix(h.delivery.queue)) for h in current
        ]
        answers = await connection.run(scripts.MARK, *self._leases.arguments(claims=wanted))
        await connection.replicated()
        ours = {held for held, answer in zip(current, answers, strict=True) if answer}
        return [held in ours for held in claims]


@lru_cache(maxsize=1024)
def cut_off_suffix(queue: str) -> str:
    return entry_suffix(cut_off_queue(queue).name)
