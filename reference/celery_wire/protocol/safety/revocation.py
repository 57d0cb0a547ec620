"""The record of a revoke, which outlives every worker (spec chapter 11, SAFE-017)."""

from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding

# The 30 days of SAFE-017. RabbitMQ returns a parked task to its queue about every 3 days at the
# latest, and a worker then checks whether it was revoked.
REVOKE_LIFETIME = 30 * 86400


class Revocation(Struct, frozen=True):
    """The task ids and the stamps that one revoke names."""

    ids: list[str] = []
    stamps: dict[str, list[Any]] = {}


def write_revocation(revocation: Revocation) -> bytes:
    """Equal revokes give equal bytes, so that a set keeps one of each."""
    fields = {"version": 1, "ids": sorted(revocation.ids), "stamps": revocation.stamps}
    return encoding.dumps(fields)


def read_revocation(record: bytes) -> Revocation:
    """A record that cannot be read revokes nothing."""
    try:
        return msgspec.convert(encoding.loads(record, "json", encoding.Limits()), Revocation)
    except (DecodeError, msgspec.ValidationError):
        return Revocation()
