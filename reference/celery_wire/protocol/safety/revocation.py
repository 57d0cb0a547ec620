"""The record of a revoke, which outlives every worker (the spec's appendix, SAFE-017)."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding
from celery_wire.protocol.control.commands import Ids, Stamps, listed, stamp_values

# The 30 days of SAFE-017. RabbitMQ returns a parked task to its queue about every 3 days at the
# latest, and a worker then checks whether it was revoked.
REVOKE_LIFETIME = 30 * 86400


class Revocation(Struct, frozen=True):
    """The task ids and the stamps that one revoke names."""

    ids: list[str] = []
    stamps: dict[str, list[Any]] = {}
    # The ids are from another worker's hello, oldest first. When they were revoked is not known.
    from_peer: bool = False


def revocation_of(method: str, arguments: Mapping[str, Any]) -> Revocation | None:
    """What a control request revokes. None for another command, or for invalid arguments."""
    with suppress(msgspec.ValidationError, ValueError):
        if method in ("revoke", "terminate"):
            return Revocation(listed(msgspec.convert(arguments.get("task_id"), Ids)))
        if method == "revoke_by_stamped_headers":
            return Revocation(
                stamps=stamp_values(msgspec.convert(arguments.get("headers"), Stamps))
            )
    return None


def write_revocation(revocation: Revocation) -> bytes:
    """Equal revokes give equal bytes, so that a set keeps one of each."""
    fields = {"version": 1, "ids": sorted(revocation.ids), "stamps": revocation.stamps}
    if revocation.from_peer:
        fields |= {"ids": revocation.ids, "from_peer": True}
    return encoding.dumps(fields)


def read_revocation(record: bytes) -> Revocation:
    """A record that cannot be read revokes nothing."""
    try:
        return msgspec.convert(encoding.loads(record, "json", encoding.Limits()), Revocation)
    except (DecodeError, msgspec.ValidationError):
        return Revocation()
