"""Putting claims back in their lists: a worker's own, and those that it has taken over."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.envelopes import Envelopes
from celery_wire.brokers.redis.held import Held, HeldClaims
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.leases import Leases
from celery_wire.brokers.redis.pipelined import RedisConnection
from celery_wire.brokers.redis.tracking import WatchedLists
from celery_wire.errors import SendRefused

logger = logging.getLogger(__name__)

_SIZES_A_READ = 256

# A tag, the lists to push to, and the envelope.
_Claim = tuple[str, list[str], bytes]


class Restorer:
    """Goes from the newest claim to the oldest, since the last to be pushed is taken first."""

    def __init__(
        self,
        keys: Keys,
        leases: Leases,
        held: HeldClaims,
        lists: WatchedLists,
        envelopes: Envelopes,
        lookup: Callable[[str, str], Awaitable[list[str]]],
    ) -> None:
        # Tags in our sets that belong to no delivery: taken over, or from a reply that never came.
        self.taken_over: list[str] = []
        self._keys = keys
        self._leases = leases
        self._held = held
        self._lists = lists
        self._envelopes = envelopes
        self._lookup = lookup

    async def restore_held(self, connection: RedisConnection, claims: Sequence[Held]) -> None:
        for batch in scripts.in_batches(reversed(claims), lambda held: len(held.raw)):
            await self._push(connection, [(held.tag, [held.list.key], held.raw) for held in batch])
            self._held.remove(batch)

    async def restore_taken_over(self, connection: RedisConnection) -> None:
        """Restore each where its entry says, which for a marked one is the cut-off queue."""
        while tags := self.taken_over[-_SIZES_A_READ:][::-1]:
            # Sizes first, so that large entries are not all in memory at once.
            asked = [connection.send("HSTRLEN", self._keys.unacked, tag) for tag in tags]
            sizes = dict(zip(tags, [await connection.reply(each) for each in asked], strict=True))
            for batch in scripts.in_batches(sizes, sizes.__getitem__):
                await self._restore_entries(connection, batch)
            self.taken_over = [tag for tag in self.taken_over if tag not in sizes]

    async def _restore_entries(self, connection: RedisConnection, tags: list[str]) -> None:
        entries = await connection.execute("HMGET", self._keys.unacked, *tags)
        claims = []
        for tag, entry in zip(tags, entries, strict=True):
            if entry is None:
                self._held.acks.append(tag)
            elif fields := await self._envelopes.read_entry(entry):
                raw, exchange, routing_key, priority = fields
                queues = await self._lookup(exchange, routing_key) or [routing_key]
                claims.append((tag, [self._keys.list(q, priority) for q in queues], raw))
            else:
                await self._leave(connection, tag, "it is unreadable")
        try:
            await self._push(connection, claims)
        except SendRefused:  # One list that refuses must not hold up the others.
            for claim in claims:
                try:
                    await self._push(connection, [claim])
                except SendRefused as error:
                    await self._leave(connection, claim[0], str(error))

    async def _leave(self, connection: RedisConnection, tag: str, reason: str) -> None:
        logger.error("Leaving the entry %r in `unacked`: %s", tag, reason)
        await connection.execute("SREM", self._leases.sets[0], tag)

    async def _push(self, connection: RedisConnection, claims: list[_Claim]) -> None:
        envelopes = [await self._envelopes.amend(raw, {}, redelivered=True) for *_, raw in claims]
        lists = [key for _, keys, _ in claims for key in keys]
        counts = [(tag, len(keys)) for tag, keys, _ in claims]
        arguments = self._leases.arguments(lists, envelopes, claims=counts)
        await connection.run(scripts.RESTORE, *arguments)
        self._lists.pushed_to(lists)
