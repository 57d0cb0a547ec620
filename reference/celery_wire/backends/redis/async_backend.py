"""The AsyncBackend interface on Redis."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from celery_wire.backends.nonblocking import Joined
from celery_wire.backends.redis.layout import Layout, ScriptCall
from celery_wire.brokers.redis.checks import warn_of_eviction
from celery_wire.brokers.redis.pipelined import Endpoint
from celery_wire.brokers.redis.scripts import in_batches
from celery_wire.brokers.transport import OnDemand
from celery_wire.concurrency import Background
from celery_wire.errors import BackendUnavailable, DecodeError
from celery_wire.protocol import results
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.workflows import chords
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize, Saved
from celery_wire.settings import Settings

logger = logging.getLogger(__name__)


class AsyncRedisBackend:
    """All calls share one connection, and none waits for another's reply."""

    def __init__(self, url: str, settings: Settings) -> None:
        endpoint = Endpoint("result backend", url, settings.broker_timeout, BackendUnavailable)
        self._connection = OnDemand(endpoint.connect)
        self._layout = Layout(url, settings)
        self._settings = settings
        self._checking = Background()
        if not self._layout.is_broker:  # The consumer checks that one.
            self._checking.start(self._check(endpoint.location))

    async def store(self, records: Sequence[Record], only_waiting: bool = False) -> None:
        batches = in_batches(records, lambda record: len(record.payload))
        await self._write(*(self._layout.store(batch, only_waiting) for batch in batches))

    async def read(self, task_ids: Sequence[str]) -> list[bytes | None]:
        if not task_ids:
            return []
        connection = await self._connection.get()
        return list(await connection.execute("MGET", *map(self._layout.result_key, task_ids)))

    async def open_chords(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        await self._write(self._layout.open_chords(sizes, anew, by_worker=True))

    async def join_chord(self, part: ChordPart) -> Joined:
        (answer,) = await self._write(self._layout.join_chord(part))
        return Joined(answer.decode())

    async def read_chord(self, group_id: str) -> ChordClaim:
        connection = await self._connection.get()
        parts, saved = await asyncio.gather(
            connection.execute("ZRANGE", self._layout.chord_keys(group_id)[0], 0, -1),
            connection.execute("GET", self._layout.group_key(group_id)),
        )
        # Celery counts a header's inner groups member by member, and saves their shape (FLOW-035).
        if not (nested := self._nested_group(saved)):
            return ChordClaim(
                group_id,
                lambda: [chords.read_part(self._load(part)) for part in parts],
                results.are_small(parts),
            )
        ids = list(_task_ids(nested))
        stored = dict(zip(ids, await self.read(ids), strict=True))

        def read(member: Saved) -> Any:
            if member.members is not None:
                return [read(each) for each in member.members]
            payload = stored[member.id]
            return (
                results.read_result(member.id, self._load(payload))
                if payload
                else Result(member.id)
            )

        return ChordClaim(group_id, lambda: read(nested), results.are_small(stored.values()))

    async def close_chord(self, group_id: str) -> None:
        await self._write(self._layout.close_chord(group_id))

    def close(self) -> None:
        self._checking.cancel()
        self._connection.close()

    async def _check(self, location: str) -> None:
        """Only warns. The worker waits for its backend once it has something to store."""
        try:
            await warn_of_eviction(await self._connection.get(), location, has_tasks=False)
        except BackendUnavailable as error:
            logger.warning("Results cannot be stored yet: %s", error)

    async def _write(self, *calls: ScriptCall) -> list[Any]:
        connection = await self._connection.get()
        answers = [await connection.run(*call) for call in calls]
        await connection.replicated()
        return answers

    def _nested_group(self, payload: bytes | None) -> Saved | None:
        try:
            saved = chords.read_saved_group(self._load(payload)) if payload else None
        except DecodeError:
            return None
        is_nested = saved and any(member.members is not None for member in saved.members or ())
        return saved if is_nested else None

    def _load(self, payload: bytes) -> Any:
        return results.load_stored(payload, self._settings.result_serializer, self._settings.limits)


def _task_ids(saved: Saved) -> Iterator[str]:
    if saved.members is None:
        yield saved.id
    for member in saved.members or ():
        yield from _task_ids(member)
