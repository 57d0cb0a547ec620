"""Result records (spec chapter 8)."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from celery_wire.errors import DecodeError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.text import brief

PENDING = "PENDING"
STARTED = "STARTED"
RETRY = "RETRY"
SUCCESS = "SUCCESS"
FAILURE = "FAILURE"
REVOKED = "REVOKED"

READY_STATES = frozenset({SUCCESS, FAILURE, REVOKED})
EXCEPTION_STATES = frozenset({RETRY, FAILURE, REVOKED})

_COMPRESSED = b"\0celery-compressed\0"
# No task has this id. It is read or stored to find out whether a backend works.
PROBE_ID = "celery-wire.probe"


class Result(Struct, frozen=True):
    """A task's stored state. In an exception state, `value` is the exception object."""

    task_id: str
    status: str = PENDING
    value: Any = None
    traceback: str | None = None
    children: list[Any] = []
    date_done: str | None = None
    parent_id: str | None = None
    group_id: str | None = None

    @property
    def ready(self) -> bool:
        return self.status in READY_STATES


class Record(Struct, frozen=True):
    """A result, encoded and ready to be stored."""

    task_id: str
    status: str
    payload: bytes
    reply_to: str | None = None
    correlation_id: str | None = None


def date_done(status: str, now: float) -> str | None:
    return datetime.fromtimestamp(now, UTC).isoformat() if status in READY_STATES else None


def write_result(
    result: Result,
    serializer: str,
    reply_to: str | None = None,
    correlation_id: str | None = None,
    limits: Limits | None = None,
) -> Record:
    """Encode a result as a record (RESULT-001, RESULT-003, RESULT-005, RESULT-023).

    With `limits`, it raises EncodeError for a record that its caller would refuse (SAFE-028).
    """
    fields = {
        # The Redis backend's script finds the status without decoding if it comes first.
        "status": result.status,
        "result": result.value,
        "traceback": result.traceback,
        "children": result.children,
        "date_done": result.date_done,
        "task_id": result.task_id,
    }
    if result.parent_id:
        fields["parent_id"] = result.parent_id
    if result.group_id:
        fields["group_id"] = result.group_id
    try:
        payload = encoding.dumps(fields, serializer, limits)
    except EncodeError as error:
        raise EncodeError(f"the result {error}") from None
    return Record(result.task_id, result.status, payload, reply_to, correlation_id)


def are_small(payloads: Iterable[bytes | None]) -> bool:
    """Whether decoding all of these is sure to take little time and memory."""
    stored = list(filter(None, payloads))
    is_compressed = any(payload.startswith(_COMPRESSED) for payload in stored)
    return not is_compressed and sum(map(len, stored)) <= encoding.SMALL_BODY


def load_stored(payload: bytes, serializer: str, limits: Limits) -> Any:
    """Decode a stored payload, which Celery may have compressed."""
    if payload.startswith(_COMPRESSED):
        name, _, packed = payload.removeprefix(_COMPRESSED).partition(b"\0")
        payload = encoding.decompress(packed, name.decode(errors="replace"), limits.size)
    return encoding.loads(payload, serializer, limits)


def read_result(task_id: str, fields: Any) -> Result:
    """Read a decoded record.

    Unknown keys are ignored, and optional ones may be absent (RESULT-016).
    """
    if not isinstance(fields, dict) or not isinstance(fields.get("status"), str):
        raise DecodeError(f"the result of {task_id} has no `status`: {brief(fields, 200)}")

    def text(name: str) -> str | None:
        return value if isinstance(value := fields.get(name), str) else None

    children = fields.get("children")
    return Result(
        task_id,
        fields["status"],
        fields.get("result"),
        text("traceback"),
        children if isinstance(children, list) else [],
        text("date_done"),
        text("parent_id"),
        text("group_id"),
    )
