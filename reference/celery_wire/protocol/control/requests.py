"""Control requests and their replies (spec chapter 9)."""

import fnmatch
import re
from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Route, Send

# The seconds for which an unread reply is kept (CTRL-020).
REPLY_LIFETIME = 300
# A request with more values than this would take too much of a worker's main process's memory.
_MOST_VALUES = 500_000
# So would one that is longer than this, which is room for as many task ids.
_MOST_BYTES = 40 * _MOST_VALUES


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


def request_limits(limits: Limits) -> Limits:
    """What a worker with these limits accepts of a request."""
    return msgspec.structs.replace(limits, size=min(limits.size, _MOST_BYTES))


def _has_too_many_values(command: Command) -> bool:
    return encoding.count_values(msgspec.structs.astuple(command)) > _MOST_VALUES


def write_command(
    command: Command, serializer: str, clock: int, expires: float, limits: Limits
) -> Message:
    """Encode a request (CTRL-012). Raises EncodeError for one that a worker would skip."""
    body = msgspec.structs.asdict(command)
    if command.reply_to:
        body["reply_to"] = msgspec.structs.asdict(command.reply_to)
    else:
        del body["reply_to"], body["ticket"]
    headers = {"clock": clock, "expires": expires}
    try:
        message = encoding.encode(body, serializer, None, headers, request_limits(limits))
    except EncodeError as error:
        raise EncodeError(f"the command {command.method} {error}") from None
    if _has_too_many_values(command):
        raise EncodeError(f"the command {command.method} has more than {_MOST_VALUES:,} values")
    return message


def read_command(message: Message, limits: Limits) -> tuple[Command, str | None]:
    """The request, and what is wrong with it, if anything (CTRL-005, CTRL-010).

    Raises DecodeError for a malformed request that does not say where to reply.
    """
    body = encoding.decode(message, request_limits(limits))
    try:
        command, fault = msgspec.convert(body, Command), None
    except msgspec.ValidationError as error:
        try:
            reply_to = msgspec.convert(body["reply_to"], ReplyTo)
        except (msgspec.ValidationError, TypeError, KeyError):
            raise DecodeError(f"not a control request: {error}") from None
        command, fault = Command(ticket=body.get("ticket"), reply_to=reply_to), str(error)
    if _has_too_many_values(command):
        raise DecodeError(f"it has more than {_MOST_VALUES} values")
    return command, fault


def control_exchange(namespace: str) -> Exchange:
    """Every peer must declare it with the same type and flags (CTRL-021)."""
    return Exchange(f"{namespace}.pidbox", "fanout", durable=False)


def reply_exchange(namespace: str) -> Exchange:
    """Every peer must declare it with the same type and flags (CTRL-022)."""
    return Exchange(f"reply.{namespace}.pidbox", "direct", durable=False)


def write_reply(
    reply_to: ReplyTo,
    ticket: Any,
    node: str,
    value: Any,
    serializer: str,
    clock: int,
    limits: Limits,
) -> Send:
    """A reply (CTRL-002). It is not mandatory, as the controller may be gone (CTRL-007)."""
    headers = {"ticket": ticket, "clock": clock}
    route = Route(reply_to.exchange, reply_to.routing_key, mandatory=False, lifetime=REPLY_LIFETIME)
    message = encoding.encode({node: value}, serializer, None, headers, limits, persistent=False)
    return Send(route, message)


def read_reply(message: Message, ticket: str, limits: Limits) -> dict[str, Any]:
    """{node: value}, or {} if the reply is unreadable or has another ticket (CTRL-016)."""
    if message.headers.get("ticket", ticket) != ticket:
        return {}
    try:
        body = encoding.decode(message, limits)
    except DecodeError:
        return {}
    return {str(node): value for node, value in body.items()} if isinstance(body, dict) else {}
