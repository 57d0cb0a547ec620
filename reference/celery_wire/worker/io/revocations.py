"""Keeping the worker's revokes in step with the broker's record and its peers (SAFE-017)."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from celery_wire.brokers.nonblocking import AsyncBroker, Offload
from celery_wire.client.app import App
from celery_wire.client.control import Replies
from celery_wire.concurrency import Background
from celery_wire.errors import BrokerBlocked, CeleryWireError, EncodeError, SendRefused
from celery_wire.protocol.safety.revocation import REVOKE_LIFETIME, Revocation
from celery_wire.worker.core.claims import Core
from celery_wire.worker.io.outcome_store import OutcomeStore
from celery_wire.worker.io.retry import Refused, Retry

logger = logging.getLogger(__name__)

# As long as Celery's worker waits for the other workers.
_HELLO_TIMEOUT = 1.0
# Nothing is forgotten in a worker's first hour: tasks that fell due while no worker ran come first.
_FORGET_INTERVAL = 3600
_IDS_A_STORE = 500


class RevocationSync:
    """Reading the record and saying hello are rare, so they use the blocking client in a child."""

    def __init__(
        self,
        app: App,
        core: Core,
        broker: AsyncBroker,
        outcomes: OutcomeStore,
        offload: Offload,
        retry: Retry,
        broadcast: Callable[..., Replies],
    ) -> None:
        # Writes that belong to no claim. A worker that stops waits for them too.
        self.writes = Background()
        self._app = app
        self._core = core
        self._broker = broker
        self._outcomes = outcomes
        self._offload = offload
        self._retry = retry
        self._broadcast = broadcast

    async def load(self, hostname: str, peers: int | None) -> None:
        """Read the record, and trade ids with this many other workers (CTRL-043)."""
        try:
            for revocation, until in await self._offload(self._app.broker.revocations.read):
                self._core.remember_revocation(revocation, until)
        except SendRefused as error:
            logger.error("Earlier revokes cannot be read: %s", error)
        if peers != 0:
            for ids, clock in await self._offload(partial(self._say_hello, hostname, peers)):
                self.learn(ids)
                self._app.clock.witness(clock)

    def learn(self, listed: Any) -> None:
        """Take in what another worker lists in a hello, in either of its forms (CTRL-042)."""
        # An id that is known keeps its time, or workers would renew each other's for ever.
        if new := [each for each in _ids(listed) if each not in self._core.revocations.ids]:
            learned = Revocation(new, from_peer=True)
            self._core.remember_revocation(learned, time.time() + REVOKE_LIFETIME)
            self.writes.start(self._write(partial(self._record, learned)))

    def record(self, revocation: Revocation, elsewhere: list[str]) -> list[asyncio.Task[None]]:
        """Put a revoke on record, and store REVOKED for those of its tasks that we do not hold."""
        return [
            self.writes.start(self._write(partial(self._record, revocation))),
            self.writes.start(self._mark_revoked(elsewhere)),
        ]

    async def forget_for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(_FORGET_INTERVAL)
            self._core.forget_revocations(time.time())
            with suppress(CeleryWireError):
                await self._offload(partial(self._app.broker.revocations.forget, time.time()))

    async def _record(self, revocation: Revocation) -> None:
        # The broker may know of a parked task that calls for a longer memory.
        until = await self._broker.record_revocation(revocation, self._core.scheduled.latest_due)
        self._core.remember_revocation(revocation, until)

    async def _mark_revoked(self, ids: list[str]) -> None:
        for first in range(0, len(ids), _IDS_A_STORE):
            some = ids[first : first + _IDS_A_STORE]
            await self._write(partial(self._outcomes.mark_revoked, some))

    async def _write(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await self._retry(step, refusals=1)
        except Refused as refusal:
            logger.error("Giving up on a write: %s", refusal.error)

    def _say_hello(self, hostname: str, peers: int | None) -> list[tuple[list[str], int | None]]:
        def hello(ids: list[str]) -> Replies:
            arguments = {"from_node": hostname, "revoked": ids}
            return self._broadcast(
                "hello", arguments, reply=True, timeout=_HELLO_TIMEOUT, limit=peers
            )

        try:
            try:
                replies = hello(self._core.revocations.newest(self._app.limits.size))
            except EncodeError as error:
                logger.warning("Other workers are not told of our revoked ids: %s", error)
                replies = hello([])
        except BrokerBlocked:
            return []
        return [
            (
                _ids(answer.get("revoked")),
                clock if type(clock := answer.get("clock")) is int else None,
            )
            for reply in replies or ()
            for answer in reply.values()
            if isinstance(answer, dict)
        ]


def _ids(listed: Any) -> list[str]:
    return (
        [each for each in listed if isinstance(each, str)]
        if isinstance(listed, list | dict)
        else []
    )
