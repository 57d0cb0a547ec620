"""Listens to control requests and events, with the broker's own client and not with kombu."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pika

from .taps import TIMEOUT, RedisTap, Tap, wait_for


class Broadcasts:
    """The bodies of the requests and events received so far, in the order of their arrival."""

    def __init__(self, receive: Callable[[], bytes | None]) -> None:
        self._receive = receive
        self.bodies: list[Any] = []

    def first(self, **fields: Any) -> dict[str, Any]:
        """Wait for a request or an event with these fields, alone or in a batch."""
        return wait_for(f"a broadcast with {fields}", lambda: self._find(fields))

    def _find(self, fields: dict[str, Any]) -> dict[str, Any] | None:
        while (body := self._receive()) is not None:
            self.bodies.append(json.loads(body))
        batches = (body if isinstance(body, list) else [body] for body in self.bodies)
        received = (item for batch in batches for item in batch)
        return next((item for item in received if fields.items() <= item.items()), None)


@contextmanager
def listening(tap: Tap) -> Iterator[Broadcasts]:
    if isinstance(tap, RedisTap):
        with tap.client.pubsub() as channels:
            channels.psubscribe("/*.celery*")
            channels.get_message(timeout=TIMEOUT)  # The subscription's confirmation.
            yield Broadcasts(lambda: _body_of(channels.get_message()))
        return
    with pika.BlockingConnection(pika.URLParameters(tap.url)) as connection:
        channel = connection.channel()
        queue = "recorder"
        channel.queue_declare(queue, exclusive=True)
        channel.exchange_declare("celery.pidbox", "fanout")
        channel.exchange_declare("celeryev", "topic", durable=True)
        for exchange in ("celery.pidbox", "celeryev"):
            channel.queue_bind(queue, exchange, "#")
        yield Broadcasts(lambda: channel.basic_get(queue, auto_ack=True)[2])


def _body_of(published: dict[str, Any] | None) -> bytes | None:
    return base64.b64decode(json.loads(published["data"])["body"]) if published else None
