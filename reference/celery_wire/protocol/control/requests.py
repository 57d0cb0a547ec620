"""Control requests and their replies (spec chapter 9)."""

import fnmatch
import re
from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Route, Send

# Every peer must declare these with the same types and flags (CTRL-021, CTRL-022).
CONTROL_EXCHANGE = Exchange("celery.pidbox", "fanout", durable=False)
REPLY_EXCHANGE = Exchange("reply.celery.pidbox", "direct", durable=False)
# The seconds for which an unread reply is kept (CTRL-020).
REPLY_LIFETIME = 300


class ReplyTo(Struct, frozen=True):
    """Where a worker publishes its reply."""

    exchange: str
    routing_key: str


class Command(Struct, frozen=True):
    """A control request.

    `method` and `arguments` are checked later, so that a bad one is answered (CTRL-006).
    """

    method: Any = None
    arguments: Any = None
    destination: list[Any] | str | None = None
    pattern: str | None = None
    matcher: str | None = None
    ticket: Any = None
    reply_to: ReplyTo | None = None

    def is_for(self, node: str) -> bool:
        """Whether it addresses this node (CTRL-003, CTRL-004).

        Raises ValueError for a bad pattern.
        """
        if self.destination:
            listed = self.destination
            return node in ([listed] if isinstance(listed, str) else listed)
        if not (self.pattern and self.matcher):
            return True
        if self.matcher == "glob":
            return fnmatch.fnmatchcase(node, self.pattern)
        if self.matcher != "pcre":
            raise ValueError(f"unknown matcher {self.matcher!r}: use glob or pcre")
        try:
            return bool(re.match(self.pattern, node))
        except re.error as error:
            raise ValueError(f"invalid pattern: {error}") from None


def write_command(command: Command, serializer: str, clock: int, expires: float) -> Message:
    """Encode a request (CTRL-012)."""
    body = msgspec.structs.asdict(command)
    if command.reply_to:
        body["reply_to"] = msgspec.structs.asdict(command.reply_to)
    else:
        del body["reply_to"], body["ticket"]
    return encoding.encode(body, serializer, headers={"clock": clock, "expires": expires})


def read_command(message: Message, limits: Limits) -> tuple[Command, str | None]:
    """The request, and what is wrong with it, if anything (CTRL-005, CTRL-010).

    Raises DecodeError for a malformed request that does not say where to reply.
    """
    body = encoding.decode(message, limits)
    try:
        return msgspec.convert(body, Command), None
    except msgspec.ValidationError as error:
        try:
            reply_to = msgspec.convert(body["reply_to"], ReplyTo)
        except (msgspec.ValidationError, TypeError, KeyError):
            raise DecodeError(f"not a control request: {error}") from None
        return Command(ticket=body.get("ticket"), reply_to=reply_to), str(error)


def write_reply(
    reply_to: ReplyTo, ticket: Any, node: str, value: Any, serializer: str, clock: int
) -> Send:
    """A reply (CTRL-002). It is not mandatory, as the controller may be gone (CTRL-007)."""
    headers = {"ticket": ticket, "clock": clock}
    route = Route(reply_to.exchange, reply_to.routing_key, mandatory=False, lifetime=REPLY_LIFETIME)
    return Send(route, encoding.encode({node: value}, serializer, None, headers, persistent=False))


def read_reply(message: Message, ticket: str, limits: Limits) -> dict[str, Any]:
    """{node: value}, or {} if the reply is unreadable or has another ticket (CTRL-016)."""
    if message.headers.get("ticket", ticket) != ticket:
        return {}
    try:
        body = encoding.decode(message, limits)
    except DecodeError:
        return {}
    return {str(node): value for node, value in body.items()} if isinstance(body, dict) else {}
