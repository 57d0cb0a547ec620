"""Messages as the suite builds and reads them, apart from any broker.

Whatever reads an implementation's bytes raises AssertionError on a defect, so that the case fails
and the harness is not blamed.
"""

import json
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import msgpack

JSON = "application/json"
MSGPACK = "application/x-msgpack"
ZLIB = "application/x-gzip"
FINISHED = ("SUCCESS", "FAILURE", "REVOKED")
EMPTY_EMBED = {"callbacks": None, "errbacks": None, "chain": None, "chord": None}

ABSENT: Any = object()
"""As the value of a field: leave the field out."""


class Fields(dict[str, Any]):
    """An object that an implementation wrote. Asking for a field that it lacks fails the case."""

    def __missing__(self, name: str) -> Any:
        raise AssertionError(f"a field {name!r}, but there are only {list(self)}")


def present(fields: Mapping[str, Any]) -> Fields:
    return Fields({name: value for name, value in fields.items() if value is not ABSENT})


def read_json(data: bytes) -> Any:
    try:
        return json.loads(data.decode(), object_hook=Fields)
    except ValueError as error:
        raise AssertionError(f"JSON in UTF-8, but {data[:200]!r} is not: {error}") from None


def read_time(text: Any) -> datetime:
    """A time without an offset is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise AssertionError(f"an ISO 8601 time, but {text!r} is not one") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def from_now(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass
class Message:
    """One message. The keys of `properties` are those of the Redis envelope and of pika."""

    body: bytes
    headers: Fields = field(default_factory=Fields)
    properties: Fields = field(default_factory=Fields)
    content_type: str | None = JSON
    content_encoding: str | None = "utf-8"
    exchange: str | None = None
    routing_key: str | None = None
    envelope: Fields = field(default_factory=Fields, repr=False)
    """The envelope, if the message was taken from Redis."""
    raw_headers: dict[str, bytes] = field(default_factory=dict, repr=False)
    """Further headers for RabbitMQ, each as its type letter and bytes."""

    @property
    def payload(self) -> Any:
        try:
            body = zlib.decompress(self.body) if self.headers.get("compression") else self.body
            if self.content_type == MSGPACK:
                return msgpack.unpackb(body, object_hook=Fields)
        except (zlib.error, ValueError) as error:
            raise AssertionError(f"a body that decodes as it is labelled: {error!r}") from None
        return read_json(body)

    @property
    def arguments(self) -> tuple[Any, Any]:
        """The args and kwargs of a protocol 2 body."""
        match self.payload:
            case [args, kwargs, _]:
                return args, kwargs
            case other:
                raise AssertionError(f"a body [args, kwargs, embed], but it is {other!r}")

    def encode(self, payload: Any) -> None:
        if self.content_type == MSGPACK:
            self.body, self.content_encoding = msgpack.packb(payload), "binary"
        else:
            self.body = json.dumps(payload, ensure_ascii=False).encode()


def json_message(payload: Any, **headers: Any) -> Message:
    """A control message or an event."""
    message = Message(b"", present(headers), Fields(delivery_mode=1, priority=0))
    message.encode(payload)
    return message


def task_message(
    name: str, id: str, args: Sequence[Any], kwargs: Mapping[str, Any], **headers: Any
) -> Message:
    """Protocol 2 with every header that Celery sends, so that a case varies one thing."""
    unset = "shadow eta expires group group_index parent_id ignore_result stamped_headers"
    usual: dict[str, Any] = {
        **dict.fromkeys(unset.split()),
        "lang": "py",
        "task": name,
        "id": id,
        "root_id": id,
        "retries": 0,
        "timelimit": [None, None],
        "argsrepr": "(...)",
        "kwargsrepr": "{...}",
        "origin": "suite@conform",
        "replaced_task_nesting": 0,
        "stamps": {},
    }
    message = Message(b"", present(usual | headers), _usual_properties(id))
    message.encode([list(args), dict(kwargs), EMPTY_EMBED])
    return message


def task_message_v1(name: str, id: str, args: Sequence[Any], /, **fields: Any) -> Message:
    unset = "eta expires callbacks errbacks taskset group chord"
    usual: dict[str, Any] = {
        **dict.fromkeys(unset.split()),
        "task": name,
        "id": id,
        "args": list(args),
        "kwargs": {},
        "retries": 0,
        "utc": True,
        "timelimit": [None, None],
    }
    message = Message(b"", Fields(), _usual_properties(id))
    message.encode(present(usual | fields))
    return message


def _usual_properties(id: str) -> Fields:
    return Fields(
        correlation_id=id, reply_to=new_id(), delivery_mode=2, priority=0, delivery_tag=new_id()
    )


def result_record(id: str, status: str, result: Any, **fields: Any) -> Fields:
    usual = {
        "task_id": id,
        "status": status,
        "result": result,
        "traceback": None,
        "children": [],
        "date_done": from_now(0).isoformat() if status in FINISHED else None,
    }
    return present(usual | fields)


def exception(*args: Any, type: str = "ValueError", module: Any = "builtins") -> Fields:
    return present({"exc_type": type, "exc_message": list(args), "exc_module": module})
