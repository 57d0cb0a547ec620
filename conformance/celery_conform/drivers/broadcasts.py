"""The exchanges for remote control and events, and subscriptions to them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from celery_conform.wire import Wire
from celery_conform.wire.messages import Fields, Message, json_message

REQUESTS = "celery.pidbox"
REPLIES = "reply.celery.pidbox"
EVENTS = "celeryev"
NODE = "conform@example.com"


@dataclass
class Subscription:
    """The messages that have been received from an exchange so far."""

    poll: Callable[[], Message | None]
    _messages: list[Message] = field(default_factory=list)

    def messages(self) -> list[Message]:
        self._messages.extend(iter(self.poll, None))
        return self._messages

    def forget(self) -> None:
        self.messages().clear()


class EventLog(Subscription):
    """A subscription to events, which can be searched by type and field."""

    @classmethod
    def of(cls, wire: Wire) -> "EventLog":
        return cls(wire.subscribe(EVENTS))

    def find(self, type: str | None = None, **fields: Any) -> list[Fields]:
        """The events so far that have this type and these values, taken out of their batches."""
        wanted = fields | ({"type": type} if type else {})
        events = [event for message in self.messages() for event in unbatch(message)]
        return [each for each in events if all(each.get(k) == v for k, v in wanted.items())]


def unbatch(message: Message) -> list[Fields]:
    payload = message.payload
    events = payload if isinstance(payload, list) else [payload]
    if not all(isinstance(event, Fields) for event in events):
        raise AssertionError(f"an event or an array of events, but it is {payload!r}")
    return events


def is_error(value: Any) -> bool:
    return isinstance(value, dict) and "error" in value


def send_reply(wire: Wire, request: Fields, node: str, value: Any) -> None:
    address = request["reply_to"]
    reply = json_message({node: value}, ticket=request["ticket"], clock=1)
    wire.send_reply(address["exchange"], address["routing_key"], reply)
