"""Sending from coroutines. Tasks that wait for the same queue go to the broker together.

While one batch waits for its confirms in a thread, the next collects. Each caller still learns
what became of its own message.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from celery_wire.client.base_app import BaseApp
from celery_wire.errors import BrokerUnavailable, EncodeError, SendRefused
from celery_wire.protocol.routing import Send

# Such a batch is a single command on Redis, which takes all of it or none.
_MOST_MESSAGES = 100
_LARGEST_BODY = 4096

_collecting: dict[tuple[asyncio.AbstractEventLoop, int, str, str, int], "_Batches"] = {}


class _Waiting(NamedTuple):
    send: Send
    sent: asyncio.Future[None]


async def publish_together(app: BaseApp, send: Send) -> None:
    """As `Broker.publish`. A message whose caller is cancelled may be sent all the same."""
    loop = asyncio.get_running_loop()
    key = loop, id(app), send.route.exchange, send.route.routing_key, send.message.priority
    if (batches := _collecting.get(key)) is None or batches.sender.done():
        batches = _collecting[key] = _Batches(app)
        batches.sender.add_done_callback(
            lambda _: _collecting.pop(key) if _collecting.get(key) is batches else None
        )
    batches.waiting.append(waiting := _Waiting(send, loop.create_future()))
    return await waiting.sent


async def _publish(app: BaseApp, sends: Sequence[Send]) -> None:
    await asyncio.to_thread(lambda: app.broker.publish(sends))


class _Batches:
    """The messages for one queue and priority. It ends when none waits."""

    def __init__(self, app: BaseApp) -> None:
        self.waiting: deque[_Waiting] = deque()
        self._app = app
        self._largest_taken = 0
        self.sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        batch: list[_Waiting] = []
        try:
            while batch := self._next_batch():
                await self._send(batch)
                await asyncio.sleep(0)  # Those who were answered may have more to send.
        finally:
            for each in (*batch, *self.waiting):
                each.sent.cancel()

    def _next_batch(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        while self.waiting and len(batch) < _MOST_MESSAGES:
            goes_alone = self._goes_alone(self.waiting[0].send)
            if goes_alone and batch:
                break
            if not (each := self.waiting.popleft()).sent.cancelled():
                batch.append(each)
                if goes_alone:
                    break
        return batch

    def _goes_alone(self, send: Send) -> bool:
        """RabbitMQ answers some messages by closing the channel, with no word on the others.

        Those are a body over its limit, which we do not know, and a wrong CC or BCC header.
        """
        message = send.message
        is_large = len(message.body) > min(self._largest_taken, _LARGEST_BODY)
        return is_large or bool(send.route.exchange or {"CC", "BCC"} & message.headers.keys())

    async def _send(self, batch: list[_Waiting]) -> None:
        try:
            await _publish(self._app, [each.send for each in batch])
        except (SendRefused, EncodeError) as error:
            if len(batch) == 1:
                return _answer(batch, error)
            if (taken := error.taken if isinstance(error, SendRefused) else ()) is None:
                return _answer(batch, BrokerUnavailable(f"the task may have been sent: {error}"))
            _answer([batch[position] for position in taken])
            # One of the others may be the cause, and each must get an error of its own.
            for each in (each for n, each in enumerate(batch) if n not in taken):
                await self._send([each])
        except Exception as error:
            # Or each later batch would wait for a timeout of its own.
            batch += self.waiting
            self.waiting.clear()
            _answer(batch, error)
        else:
            self._largest_taken = max(self._largest_taken, len(batch[0].send.message.body))
            _answer(batch)
        return None


def _answer(batch: list[_Waiting], error: Exception | None = None) -> None:
    for each in (each for each in batch if not each.sent.done()):
        if error:
            each.sent.set_exception(error)
        else:
            each.sent.set_result(None)
