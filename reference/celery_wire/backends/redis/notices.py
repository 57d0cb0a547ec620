"""One subscription to the channels of many results, for coroutines that wait (RESULT-012)."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection
from celery_wire.errors import BackendUnavailable

# Seconds until the next attempt, after Redis has refused a subscription or a connection.
_RETRY_PAUSE = 5


class RedisNotices:
    """The Notices interface on Redis. While it is not open, its user has to poll."""

    def __init__(
        self,
        url: str,
        timeout: float,
        channel_of: Callable[[str], str],
        on_change: Callable[[str], None],
    ) -> None:
        self.is_open = False
        self._endpoint = Endpoint("result backend", url, timeout, BackendUnavailable)
        self._channel_of = channel_of
        self._on_change = on_change
        self._watched: dict[bytes, str] = {}
        self._connection: RedisConnection | None = None
        self._listening: asyncio.Task[None] | None = None
        self._retry_at = 0.0

    def open(self) -> None:
        if (not self._listening or self._listening.done()) and time.monotonic() >= self._retry_at:
            self._listening = asyncio.create_task(self._listen())

    def watch(self, task_id: str) -> None:
        self._watched[channel := self._channel_of(task_id).encode()] = task_id
        self._subscribe(channel)

    def unwatch(self, task_id: str) -> None:
        del self._watched[channel := self._channel_of(task_id).encode()]
        if self._connection:
            self._connection.send("UNSUBSCRIBE", channel)

    def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        if self._connection:
            self._connection.fail("the connection was closed")

    async def _listen(self) -> None:
        with suppress(BackendUnavailable):
            self._connection = connection = await self._endpoint.connect()
            self.is_open, connection.on_push = True, lambda push: self._notify(push[1])
            for channel in self._watched:
                self._subscribe(channel)
            await connection.wait_lost()
        self.is_open, self._connection = False, None
        self._retry_at = time.monotonic() + _RETRY_PAUSE

    def _subscribe(self, channel: bytes) -> None:
        if connection := self._connection:
            sent = connection.send("SUBSCRIBE", channel)
            sent.add_done_callback(partial(self._on_subscribed, connection, channel))

    def _on_subscribed(
        self, connection: RedisConnection, channel: bytes, sent: asyncio.Future[Any]
    ) -> None:
        if sent.exception():  # Redis is full, or the user is allowed no channel.
            connection.fail("a subscription was refused")
        # The result may have been stored between its last read and now.
        self._notify(channel)

    def _notify(self, channel: bytes) -> None:
        if task_id := self._watched.get(channel):
            self._on_change(task_id)
