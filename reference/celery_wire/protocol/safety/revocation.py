"""The durable record of a revoke (spec chapter 11)."""

from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding

# Ten times the longest that RabbitMQ parks a task before a worker looks at it again.
REVOKE_LIFETIME = 30 * 86400


class Revocation(Struct, frozen=True):
    ids: list[str] = []
    stamps: dict[str, list[Any]] = {}


def write_revocation(revocation: Revocation) -> bytes:
    """Equal revokes give equal bytes, so that a set keeps one of each."""
    fields = {"version": 1, "ids": sorted(revocation.ids), "stamps": revocation.stamps}
    return encoding.dumps(fields)


def read_revocation(record: bytes) -> Revocation:
    """What is no such record revokes nothing."""
    try:
        return msgspec.convert(encoding.loads(record, "json", encoding.Limits()), Revocation)
    except (DecodeError, msgspec.ValidationError):
        return Revocation()
