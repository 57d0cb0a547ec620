"""Keeping the worker's paused queues in step with the broker's record."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from typing import NoReturn

from celery_wire.errors import BrokerMisconfigured, CeleryWireError, SendRefused

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 10


class PauseSync:
    """A pause is recorded and then broadcast. So a worker that listens need not poll."""

    def __init__(
        self, read: Callable[[], Awaitable[set[str]]], apply: Callable[[Set[str]], None]
    ) -> None:
        self._read = read
        self._apply = apply
        self._paused: set[str] = set()
        # The changes that were broadcast since the record was last asked for.
        self._heard: dict[str, bool] = {}

    async def load(self) -> None:
        self._heard = {}
        try:
            recorded = await self._read()
        except (BrokerMisconfigured, SendRefused) as error:
            return logger.info("The paused queues cannot be read: %s", error)
        self._paused = {name for name in {*recorded, *self._heard} if self._heard.get(name, True)}
        return self._apply(self._paused)

    def heard(self, queue: str, is_paused: bool) -> None:
        self._heard[queue] = is_paused
        self._paused = self._paused | {queue} if is_paused else self._paused - {queue}
        self._apply(self._paused)

    async def poll_for_ever(self) -> NoReturn:
        """For a worker that a broadcast may not reach."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            with suppress(CeleryWireError):
                await self.load()
