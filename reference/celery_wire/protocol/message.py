"""A message as both brokers carry it, on its way out and on its way in."""

from typing import Any

from msgspec import Struct

# Each broker refuses headers that nest deeper, since they could not be passed on.
HEADER_DEPTH_LIMIT = 100
# Bytes of headers, as JSON, that a writer may send. RabbitMQ has a lower limit of its own.
HEADER_SIZE_LIMIT = 2**20
# What every message has, on one broker or the other.
_USUAL_PROPERTIES = frozenset(
    ("content_type", "content_encoding", "application_headers", "delivery_mode", "priority")
) | {"correlation_id", "reply_to", "delivery_info", "delivery_tag", "body_encoding"}


class Message(Struct, frozen=True):
    """A body with its headers and properties, whichever broker carries it."""

    body: bytes
    content_type: str | None = None
    content_encoding: str | None = None
    headers: dict[str, Any] = {}
    correlation_id: str | None = None
    reply_to: str | None = None
    priority: int = 0
    persistent: bool = True
    # Any other properties to send, such as `expiration`. Only a Celery app's messages have them.
    properties: dict[str, Any] = {}


class Delivery(Struct, frozen=True, eq=False):
    """A message that a worker holds and has not yet acknowledged."""

    message: Message
    queue: str
    exchange: str = ""
    routing_key: str = ""
    redelivered: bool = False
    # Why the broker's own framing could not be read. `message` then holds what was salvaged.
    defect: str | None = None
    # It must not start twice, and was started by a worker that was then lost (SAFE-008).
    cut_off: bool = False
    # A Redis envelope that is too large to parse in a worker's main process. `message` then has
    # no body and only the protocol's own headers, and `envelope.opened` gives the whole of it.
    envelope: bytes | None = None
    # Those that `message` has no field for, such as `app_id`. A Celery app's tasks can read them.
    properties: dict[str, Any] | None = None

    @property
    def size(self) -> int:
        return len(self.envelope or self.message.body)


def other_properties(properties: dict[str, Any]) -> dict[str, Any] | None:
    is_persistent = properties.get("delivery_mode") != 1
    if is_persistent and _USUAL_PROPERTIES.issuperset(properties):
        return None
    others = {name: value for name, value in properties.items() if name not in _USUAL_PROPERTIES}
    return others if is_persistent else others | {"delivery_mode": 1}
