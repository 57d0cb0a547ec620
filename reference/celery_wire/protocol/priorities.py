"""Converting priorities between RabbitMQ and Redis, which read them in opposite directions.

The most urgent is 0 on Redis, and the highest number on RabbitMQ (spec chapter 6).
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct, structs

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Queue

_HIGHEST = 9
# The keys that hold signatures: in a body's embed, a signature's options and a composite's kwargs.
_IN_EMBED = ("callbacks", "errbacks", "chain", "chord")
_IN_OPTIONS = ("link", "link_error", "chain", "chord")
_IN_COMPOSITE = ("tasks", "header", "body")


class PriorityConverter(Struct, frozen=True):
    """Gives a message the priorities that are as urgent on the other kind of broker."""

    to_redis: bool
    queue_named: Callable[[str], Queue]
    limits: Limits

    def convert(self, message: Message, queue: Queue) -> Message:
        # Such a queue is first in, first out, which on Redis takes a single list.
        was_ignored = self.to_redis and queue.type == "classic" and not _max_priority(queue)
        priority = 0 if was_ignored else self._priority(message.priority, queue)
        return structs.replace(message, priority=priority, body=self._body(message, queue))

    def _priority(self, priority: int, queue: Queue) -> int:
        # RabbitMQ does not tell apart the numbers above a queue's maximum.
        highest = min(_max_priority(queue) or _HIGHEST, _HIGHEST)
        priority = max(priority, 0)
        if self.to_redis:
            return _HIGHEST - round(min(priority, highest) * _HIGHEST / highest)
        return highest - round(min(priority, _HIGHEST) * highest / _HIGHEST)

    def _body(self, message: Message, queue: Queue) -> bytes:
        """The same bytes, unless the body can be read and has a signature with a priority."""
        serializer = encoding.SERIALIZER_NAMES.get(message.content_type or "")
        compression, data = message.headers.get("compression"), message.body
        try:
            if compression:
                data = encoding.decompress(data, compression, self.limits.size)
            if serializer is None or b"priority" not in data:
                return message.body
            # Plain JSON leaves each typed value as its sender wrote it.
            is_json = serializer == "json"
            body = json.loads(data) if is_json else encoding.loads(data, serializer, self.limits)
            embed = body[2] if isinstance(body, list) and len(body) == 3 else body
            found = [each for each in _options_in(embed, _IN_EMBED) if _has_priority(each)]
        except (DecodeError, ValueError, RecursionError):
            return message.body
        if not found:
            return message.body
        for options in found:
            name = options.get("queue")
            its_queue = self.queue_named(name) if isinstance(name, str) else queue
            options["priority"] = self._priority(options["priority"], its_queue)
        data = encoding.dumps(body, serializer)
        return encoding.compression_named(compression).compress(data) if compression else data


def _max_priority(queue: Queue) -> int:
    return int(queue.arguments.get("x-max-priority") or 0)


def _has_priority(options: dict[str, Any]) -> bool:
    return type(options.get("priority")) is int


def _options_in(parent: Any, keys: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """The options of each signature under these keys, at any depth."""
    for key in keys if isinstance(parent, dict) else ():
        for signature in parent[key] if isinstance(parent.get(key), list) else [parent.get(key)]:
            if not isinstance(signature, dict):
                continue
            if isinstance(options := signature.get("options"), dict):
                yield options
                yield from _options_in(options, _IN_OPTIONS)
            if signature.get("subtask_type") in ("chain", "group", "chord"):
                yield from _options_in(signature.get("kwargs"), _IN_COMPOSITE)
