"""Reading a task message: the one place where a peer's task is validated.

It is as lenient as Celery. Fields that only describe a task are dropped when they are of the
wrong type; fields that change what runs, or when, make the message invalid.
"""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from celery_wire.errors import DecodeError, InvalidTaskError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Decoder, Limits
from celery_wire.protocol.headers import SENT_HEADER
from celery_wire.protocol.message import Message
from celery_wire.protocol.salvage import salvage_body
from celery_wire.protocol.task import SignatureFields, TaskMessage
from celery_wire.protocol.text import brief, id_as_text
from celery_wire.protocol.times import parse_time

_Name = Annotated[str, Meta(min_length=1)]
_Seconds = Annotated[int, Meta(ge=0, lt=2**53)] | Annotated[float, Meta(ge=0, lt=2**53)] | None
_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Signatures = list[SignatureFields] | SignatureFields | None


class _Fields(Struct):
    """The headers of protocol 2, which protocol 1 has in its body."""

    task: _Name
    id: _Name
    retries: _Count | None = None
    eta: str | None = None
    expires: str | None = None
    timelimit: tuple[_Seconds, _Seconds] | None = None
    group_index: _Count | None = None
    group: Any = None
    taskset: Any = None
    root_id: Any = None
    parent_id: Any = None
    ignore_result: Any = None
    replaced_task_nesting: Any = None
    stamped_headers: Any = None
    stamps: Any = None
    shadow: Any = None
    origin: Any = None
    argsrepr: Any = None
    kwargsrepr: Any = None
    lang: Any = None


class _Embed(Struct):
    """The third element of a body: the signatures that follow the task."""

    callbacks: _Signatures = None
    errbacks: _Signatures = None
    chain: _Signatures = None
    chord: SignatureFields | None = None


# Headers that belong to one delivery, and must not be copied to a retry.
_TRANSIT_HEADERS = ("compression", "redelivered", "CC", "BCC", SENT_HEADER)
_TRANSIT_PREFIXES = (
    "x-death",
    "x-first-death-",
    "x-last-death-",
    "x-delivery-count",
    "x-acquired-count",
    "celery-wire-",
)
_NO_EMBED = _Embed()
# Every header that the protocol gives a meaning to. All others are custom headers.
KNOWN_HEADERS = frozenset((*_Fields.__struct_fields__, *_TRANSIT_HEADERS))


def read_task(message: Message, limits: Limits, decode: Decoder = encoding.decode) -> TaskMessage:
    """Raises DecodeError or InvalidTaskError, with a reason that names the field."""
    body = decode(message, limits)
    if "task" in message.headers:
        protocol, fields = 2, _fields(message.headers, "headers")
    elif isinstance(body, dict):
        protocol, fields = 1, _fields(body, "protocol 1 body")
    else:
        raise InvalidTaskError("there is no `task` header, and the body is no protocol 1 object")
    return _task(message, protocol, fields, *_split_body(body))


def read_headers(message: Message, limits: Limits) -> TaskMessage:
    """A protocol 2 task without its arguments and embed. The body is not looked at."""
    if message.content_type not in limits.foreign:
        encoding.accepted_serializer(message, limits)
    return _task(message, 2, _fields(message.headers, "headers"), [], {}, _NO_EMBED)


def _fields(given: dict[str, Any], where: str) -> Any:
    if "id" in given and type(given["id"]) is not str:
        given = given | {"id": id_as_text(given["id"])}
    return _convert(given, _Fields, where)


def _task(
    message: Message,
    protocol: int,
    fields: _Fields,
    args: list[Any],
    kwargs: dict[str, Any],
    embed: _Embed,
) -> TaskMessage:
    time_limit, soft_time_limit = fields.timelimit or (None, None)
    nesting, content_type = fields.replaced_task_nesting, message.content_type or ""
    sent_at = message.headers.get(SENT_HEADER)
    return TaskMessage(
        id=fields.id,
        name=fields.task,
        args=args,
        kwargs=kwargs,
        retries=fields.retries or 0,
        eta=_time("eta", fields.eta),
        expires=_time("expires", fields.expires),
        time_limit=time_limit or None,  # LIFE-041
        soft_time_limit=soft_time_limit or None,
        ignore_result=None if fields.ignore_result is None else bool(fields.ignore_result),
        root_id=_id(fields.root_id),
        parent_id=_id(fields.parent_id),
        group_id=_id(fields.group) or _text(fields.taskset),
        group_index=fields.group_index,
        callbacks=_listed(embed.callbacks),
        errbacks=_listed(embed.errbacks),
        chain=_listed(embed.chain),
        chord=embed.chord or None,
        replaced_task_nesting=nesting if isinstance(nesting, int) else 0,
        stamps=fields.stamps if isinstance(fields.stamps, dict) else {},
        shadow=_text(fields.shadow),
        origin=_text(fields.origin),
        sent_at=sent_at if type(sent_at) is float and 0 < sent_at < 2**40 else None,
        argsrepr=_text(fields.argsrepr),
        kwargsrepr=_text(fields.kwargsrepr),
        custom_headers=_custom(message.headers),
        reply_to=message.reply_to,
        correlation_id=message.correlation_id,
        priority=message.priority,
        protocol=protocol,
        serializer=encoding.SERIALIZER_NAMES.get(content_type, content_type),
        compression=_text(message.headers.get("compression")),
    )


def salvage_task(message: Message, limits: Limits) -> TaskMessage | None:
    """Whatever identifies a message that `read_task` refused, so that its caller can be told."""
    body = _readable_body(message, limits)
    has_task_header = "task" in message.headers
    fields = body if isinstance(body, dict) and not has_task_header else message.headers
    task_id = _id(fields.get("id"))
    if body is None and not has_task_header:
        # Protocol 1 has its id in the body, and repeats it only here (TASK-009).
        task_id = task_id or _text(message.correlation_id)
    if not task_id:
        return None
    try:
        embed = _convert(body[2] if isinstance(body, list) else body, _Embed, "embed")
    except (InvalidTaskError, IndexError):
        embed = _Embed()
    index = fields.get("group_index")
    return TaskMessage(
        id=task_id,
        name=_text(fields.get("task")) or "",
        ignore_result=fields.get("ignore_result") is True,
        root_id=_text(fields.get("root_id")),
        parent_id=_text(fields.get("parent_id")),
        group_id=_text(fields.get("group")),
        group_index=index if isinstance(index, int) and 0 <= index < 2**31 else None,
        errbacks=_listed(embed.errbacks),
        chain=_listed(embed.chain),
        chord=embed.chord or None,
        reply_to=message.reply_to,
        correlation_id=message.correlation_id,
    )


def _readable_body(message: Message, limits: Limits) -> Any:
    try:
        serializer = encoding.accepted_serializer(message, limits)
        data = encoding.decompressed_body(message, limits)
    except DecodeError:
        return None
    try:
        return encoding.loads(data, serializer, limits)
    except DecodeError:
        return salvage_body(data, serializer, limits)


def _custom(headers: dict[str, Any]) -> dict[str, Any]:
    if KNOWN_HEADERS.issuperset(headers):
        return {}
    names = headers.keys() - KNOWN_HEADERS
    return {name: headers[name] for name in names if not str(name).startswith(_TRANSIT_PREFIXES)}


def _split_body(body: Any) -> tuple[list[Any], dict[str, Any], _Embed]:
    if isinstance(body, dict):  # Protocol 1, or its body under protocol 2 headers.
        args, kwargs, embed = body.get("args", []), body.get("kwargs", {}), body
    elif isinstance(body, list | tuple) and len(body) == 3:
        args, kwargs, embed = body
    else:
        raise InvalidTaskError(f"the body must be [args, kwargs, embed], not {brief(body, 80)}")
    if not isinstance(args, list | tuple):
        raise InvalidTaskError(f"`args` must be an array, not {brief(args, 80)}")
    if not isinstance(kwargs, dict):
        raise InvalidTaskError(f"`kwargs` must be an object, not {brief(kwargs, 80)}")
    return list(args), kwargs, _convert(embed or {}, _Embed, "embed")


def _convert(value: Any, kind: type[Any], where: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidTaskError(f"invalid {where}: {error}") from None


def _time(field: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError:
        raise InvalidTaskError(f"`{field}` is no ISO 8601 time: {brief(text, 80)}") from None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _id(value: Any) -> str | None:
    return (value or None) if type(value) is str or value is None else _text(id_as_text(value))


def _listed(signatures: _Signatures) -> list[SignatureFields] | None:
    if isinstance(signatures, dict):
        return [signatures] if signatures else None
    return signatures
