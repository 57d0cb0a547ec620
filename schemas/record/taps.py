"""Reads what Celery has put on a broker, with the broker's own client and not with kombu.

Celery sends to its default queue, but the worker consumes another. The tap relays each message
from the first to the second, and so also sees the messages that the worker sends.
"""

import base64
import json
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgpack
import pika
import redis

DEFAULT_QUEUE = "celery"
WORKER_QUEUE = "relayed"
TIMEOUT = 60

_PARSERS = {"application/json": json.loads, "application/x-msgpack": msgpack.unpackb}

T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + TIMEOUT
    while (found := look()) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"Celery did not send {what} within {TIMEOUT} s")
        time.sleep(0.01)
    return found


@dataclass(frozen=True)
class Message:
    """A task message as it was read from the broker. Only one from Redis has an envelope."""

    properties: dict[str, Any]
    headers: dict[str, Any]
    body: bytes
    envelope: dict[str, Any] | None = None

    def decoded(self) -> dict[str, Any]:
        body = zlib.decompress(self.body) if "compression" in self.headers else self.body
        parse = _PARSERS[self.properties["content_type"]]
        return {"properties": self.properties, "headers": self.headers, "body": parse(body)}


class RedisTap:
    """Takes task messages and results from Redis, and relays messages to the worker."""

    broker = "redis"

    def __init__(self, url: str) -> None:
        self.url = self.backend_url = url
        self.client: Any = redis.Redis.from_url(url)
        self._results = self.client.pubsub()
        self._results.psubscribe("celery-task-meta-*")
        self._results.get_message(timeout=TIMEOUT)  # The subscription's confirmation.

    def take(self) -> Message:
        envelope = json.loads(wait_for("a task", lambda: self.client.rpop(DEFAULT_QUEUE)))
        properties = {
            "content_type": envelope["content-type"],
            "content_encoding": envelope["content-encoding"],
            **envelope["properties"],
        }
        body = base64.b64decode(envelope["body"])
        return Message(properties, envelope["headers"], body, envelope)

    def relay(self, message: Message) -> None:
        self.client.lpush(WORKER_QUEUE, json.dumps(message.envelope))

    def take_result(self, reply_to: str) -> Any:
        return json.loads(wait_for("a result", self._results.get_message)["data"])

    def close(self) -> None:
        self._results.close()
        self.client.close()


class RabbitTap:
    """Takes task messages and rpc results from RabbitMQ, and relays messages to the worker."""

    broker = "rabbitmq"
    backend_url = "rpc://"

    def __init__(self, url: str) -> None:
        self.url = url
        self._connection = pika.BlockingConnection(pika.URLParameters(url))
        self._channel = self._connection.channel()
        self._channel.queue_declare(WORKER_QUEUE, durable=True)

    def take(self) -> Message:
        return wait_for("a task", lambda: self._get(DEFAULT_QUEUE))

    def relay(self, message: Message) -> None:
        properties = pika.BasicProperties(headers=message.headers, **message.properties)
        self._channel.basic_publish("", WORKER_QUEUE, message.body, properties)

    def take_result(self, reply_to: str) -> Any:
        return json.loads(wait_for("a result", lambda: self._get(reply_to)).body)

    def close(self) -> None:
        self._connection.close()

    def _get(self, queue: str) -> Message | None:
        _, properties, body = self._channel.basic_get(queue, auto_ack=True)
        if body is None:
            return None
        present = {name: value for name, value in vars(properties).items() if value is not None}
        headers = present.pop("headers", {})
        return Message(present, headers, body)


Tap = RedisTap | RabbitTap


@contextmanager
def open_tap(url: str) -> Iterator[Tap]:
    tap: Tap = RedisTap(url) if url.startswith("redis") else RabbitTap(url)
    with closing(tap):
        yield tap
