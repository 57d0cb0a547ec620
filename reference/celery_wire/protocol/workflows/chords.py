"""What a chord keeps in the result backend, and saved groups (spec chapter 12)."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from celery_wire.errors import DecodeError
from celery_wire.protocol.results import Result
from celery_wire.protocol.text import brief


class ChordSize(Struct, frozen=True):
    """How many members a chord waits for."""

    group_id: str
    size: int
    # Seconds until the last member is due.
    delay: float = 0.0


class ChordPart(Struct, frozen=True):
    """One member's report to its chord."""

    group_id: str
    index: int | None
    task_id: str
    # [1, id, status, result], encoded.
    payload: bytes
    # The signature of the chord's body. It stays encoded until it is needed, as it can be large.
    body: bytes
    serializer: str
    root_id: str
    redelivered: bool = False
    # Those of the member's headers that the body inherits.
    headers: dict[str, Any] = {}


class ChordClaim(Struct, frozen=True):
    """The right to send a chord's body, won by the member that completed it."""

    group_id: str
    # Decodes the members' results, in the header's order. A list stands for an inner group.
    read_parts: Callable[[], list[Any]]
    # Whether that is sure to take little time and memory.
    is_small: bool = True


class Saved(Struct, frozen=True):
    """A task, or with `members` a group, as saved groups and `children` name it."""

    id: str
    members: "list[Saved] | None" = None


def read_part(fields: Any) -> Result:
    match fields:
        case [_, str(task_id), str(status), value]:
            return Result(task_id, status, value)
    raise DecodeError(f"not a chord member's result: {brief(fields, 200)}")


def write_saved(saved: Saved) -> list[Any]:
    members = None if saved.members is None else [write_saved(each) for each in saved.members]
    return [[saved.id, None], members]


def read_saved_group(record: Any) -> Saved:
    """From the decoded value of a group's key."""
    return read_saved(record.get("result") if isinstance(record, dict) else record)


def read_saved(fields: Any) -> Saved:
    match fields:
        case [[str(name), _] | str(name), None]:
            return Saved(name)
        case [[str(name), _] | str(name), list(members)]:
            return Saved(name, [read_saved(member) for member in members])
    raise DecodeError(f"not a saved result: {brief(fields, 200)}")
