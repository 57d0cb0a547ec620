"""Marking claims on Redis as at most once (SAFE-008).

A task starts only once Redis has confirmed its mark. Otherwise a worker that had lost its
connection could start a task that a peer then restores and runs again.
"""

import logging
from collections.abc import Callable

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.entries import entry_suffix
from celery_wire.brokers.redis.held import Held, HeldClaims
from celery_wire.brokers.redis.leases import Leases
from celery_wire.brokers.redis.pipelined import RedisConnection
from celery_wire.concurrency import Background
from celery_wire.errors import BrokerUnavailable, SendRefused
from celery_wire.protocol.routing import cut_off_queue

logger = logging.getLogger(__name__)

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
        except BrokerUnavailable:
            may_start = []
        except SendRefused as error:
            if not self._has_warned:
                logger.warning("At-most-once tasks run without a record of their start: %s", error)
            self._has_warned, may_start = True, [True] * len(requests)
            # As Celery does, so that none of them can start twice.
            for held in (held for held, answer in requests if answer):
                self._held.ack(held.delivery)
        for position, (_, answer) in enumerate(requests):
            if answer:
                answer(any(may_start[position : position + 1]))

    async def _mark(self, connection: RedisConnection, requests: list[_Request]) -> list[bool]:
        claims = [
            (held.tag, bool(answer), held.list.suffix, _cut_off_suffix(held))
            for held, answer in requests
        ]
        answers = await connection.run(scripts.MARK, *self._leases.arguments(claims=claims))
        await connection.replicated()
        return [bool(answer) for answer in answers]


def _cut_off_suffix(held: Held) -> str:
    return entry_suffix(cut_off_queue(held.delivery.queue).name)
