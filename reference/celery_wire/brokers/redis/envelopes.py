"""Reading and changing envelopes in a worker's main process, which must not parse a large one."""

from functools import partial
from typing import Any

from msgspec import structs

from celery_wire.brokers.nonblocking import Offload
from celery_wire.brokers.redis import entries
from celery_wire.errors import WorkerLostError
from celery_wire.protocol import envelope
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.intake import ADMISSION_HEADERS
from celery_wire.protocol.message import Delivery, Message


class Envelopes:
    """Handles a small envelope at once, and offloads the work on a large one (REDIS-013)."""

    def __init__(self, limits: Limits, offload: Offload) -> None:
        self._limits = limits
        self._offload = offload

    def unwrap_small(self, raw: bytes, queue: str) -> Delivery | None:
        return envelope.unwrap(raw, queue, self._limits) if envelope.is_small(raw) else None

    async def unwrap(self, raw: bytes, queue: str) -> Delivery:
        """The delivery of a large envelope, which keeps its body in the envelope."""
        read = partial(envelope.unwrap_headers, raw, queue, self._limits, ADMISSION_HEADERS)
        try:
            return structs.replace(await self._offload(read), envelope=raw)
        except WorkerLostError as error:
            return Delivery(Message(b""), queue, defect=f"unreadable envelope: {error}")

    async def amend(self, raw: bytes, headers: dict[str, Any], redelivered: bool = False) -> bytes:
        if not (headers or redelivered):
            return raw
        amend = partial(envelope.amend, raw, self._limits, headers, redelivered)
        try:
            return amend() if envelope.is_small(raw) else await self._offload(amend)
        except WorkerLostError:
            return raw

    async def read_entry(self, entry: bytes) -> tuple[bytes, str, str, int] | None:
        """The envelope, exchange, routing key and priority of an entry in `unacked`."""

        def read() -> tuple[bytes, str, str, int] | None:
            if not (fields := entries.read_entry(entry)):
                return None
            return *fields, envelope.unwrap(fields[0], "", self._limits).message.priority

        try:
            return read() if envelope.is_small(entry) else await self._offload(read)
        except WorkerLostError:
            return None
