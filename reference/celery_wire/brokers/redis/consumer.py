"""A worker's claims on Redis queues."""

import asyncio
import logging
import math
import secrets
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, NoReturn, TypeVar

from celery_wire.brokers.nonblocking import Offload, Parking, PrefetchLimit, ProcessMarker
from celery_wire.brokers.redis import checks, scripts
from celery_wire.brokers.redis.async_publisher import AsyncPublisher
from celery_wire.brokers.redis.broadcasts import Broadcasts, without_fanout
from celery_wire.brokers.redis.entries import write_entry
from celery_wire.brokers.redis.envelopes import Envelopes
from celery_wire.brokers.redis.held import Held, HeldClaims
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.leases import LEASE_SECONDS, Leases
from celery_wire.brokers.redis.marks import Marks
from celery_wire.brokers.redis.pipelined import Endpoint, RedisConnection
from celery_wire.brokers.redis.process_marker import RedisProcessMarker
from celery_wire.brokers.redis.restoring import Restorer
from celery_wire.brokers.redis.scripts import Script
from celery_wire.brokers.redis.tracking import PriorityList, WatchedLists
from celery_wire.concurrency import first_of
from celery_wire.errors import (
    BrokerBlocked,
    BrokerMisconfigured,
    BrokerUnavailable,
    ConfigurationError,
    SendRefused,
)
from celery_wire.outage import Outage
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue, from_its_queue
from celery_wire.protocol.safety.kept import Label, write_label
from celery_wire.settings import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Seconds between renewals of the leases. Without client tracking, also between polls.
_UPKEEP_INTERVAL = 0.5
# With client tracking, a poll is only a safeguard against a proxy that drops its reports.
_SAFETY_POLL_INTERVAL = 5
# After an outage every lease looks lapsed. Peers get this long to reconnect and renew theirs.
_TAKEOVER_DELAY = 4
_TAKEOVER_INTERVAL = 2
# How far a dead worker's clock may have been ahead of ours, for its claims to be taken early.
_CLOCK_SKEW = 60


class _Connections(NamedTuple):
    """Leases and marks have their own, so that they never wait behind a large message."""

    scripts: RedisConnection
    # On which Redis reports changes to the keys that the scripts have read.
    notices: RedisConnection
    leases: RedisConnection


class RedisConsumer:
    """The Consumer interface on Redis."""

    mark_needs_round_trip = True
    can_mark_ahead = True
    is_blocked_with_marks = False

    def __init__(
        self,
        endpoint: Endpoint,
        publisher: AsyncPublisher,
        settings: Settings,
        offload: Offload,
        worker: str,
        on_delivery: Callable[[Delivery], None],
    ) -> None:
        self._endpoint = endpoint
        self._publisher = publisher
        self._keys = keys = Keys(settings)
        self._visibility_timeout = settings.visibility_timeout
        self._on_delivery = on_delivery
        self._envelopes = Envelopes(settings.limits, offload)
        self._leases = Leases(keys, worker)
        self._held = HeldClaims()
        self._marks = Marks(self._leases, self._held)
        self.process_marker: ProcessMarker | None = None
        if not endpoint.sentinels:  # There, a mark also has to wait for a replica.
            self.process_marker = RedisProcessMarker(
                settings.broker_url or "", self._leases, self._held
            )
        self._has_work = asyncio.Event()
        self._lists = WatchedLists(keys, settings.redis_queue_order, self._has_work.set)
        self._broadcasts = Broadcasts(endpoint, keys, self._envelopes, self._has_work.set)
        self._restorer = Restorer(
            keys, self._leases, self._held, self._lists, self._envelopes, publisher.lookup
        )
        self._connections: _Connections | None = None
        self._queues: list[Queue] = []
        self._limit = PrefetchLimit(0)
        self._should_track_again = False
        self._has_connected = False
        self._outage = Outage("broker")
        self._checked_queues: set[str] = set()
        self._renewed_at = self._take_over_at = self._poll_at = 0.0

    @property
    def round_trip(self) -> float:
        return min((each.round_trip for each in self._connections or ()), default=math.inf)

    @property
    def is_refused(self) -> bool:
        return self._outage.ongoing

    async def connect(self) -> None:
        self._disconnect()
        # Whatever silenced our connections may have silenced this one, which would take another
        # timeout to notice (SAFE-024).
        if (idle := self._publisher.connection.current) and not idle.awaits_answer():
            idle.fail("the connection was closed")
        self.subscribe([], self._limit)
        with ExitStack() as on_error:
            opened = []
            for _ in _Connections._fields:
                opened.append(await self._endpoint.connect())
                on_error.callback(opened[-1].fail, "the connection was closed")
            on_error.pop_all()
        self._connections = _Connections(*opened)
        if not self._has_connected:
            await checks.check_commands(self._endpoint, self._keys.unacked)
            await checks.check_keys(self._endpoint, self._leases.keys)
            await checks.warn_of_eviction(self._open.leases, self._endpoint.location, True)
            self._has_connected = True
        await self._track()
        await self._renew(wants_lapsed=False)
        ours = await self._open.scripts.execute("SUNION", *self._leases.sets)
        self._restorer.taken_over = self._held.keep_only({_text(tag) for tag in ours})

    async def run(self) -> NoReturn:
        self._take_over_at = time.monotonic() + _TAKEOVER_DELAY
        self._poll_at = time.monotonic() + _SAFETY_POLL_INTERVAL
        try:
            lost = (each.wait_lost() for each in self._open)
            wake = self._lists.wake_without_tracking(self._open.notices)
            work = self._claim_for_ever(), self._renew_for_ever(), self._broadcasts.run()
            await first_of(*lost, *work, wake)
        finally:
            self._disconnect()

    async def declare(self, queues: Sequence[Queue]) -> None:
        if names := {queue.name for queue in queues} - self._checked_queues:
            keys = (key for name in sorted(names) for key in self._keys.of_queue(name))
            try:
                await checks.check_keys(self._endpoint, [self._keys.queues, *keys])
            except BrokerMisconfigured as error:
                raise ConfigurationError(*error.args) from None
            self._checked_queues |= names
        with suppress(BrokerBlocked):
            await self._publisher.declare(map(without_fanout, queues), again=True)
        await self._broadcasts.declare(queues)

    def subscribe(self, queues: Sequence[Queue], limit: PrefetchLimit) -> None:
        if list(queues) != self._queues:
            self._queues = list(queues)
            self._lists.watch(queues)
            self._broadcasts.subscribe(queues)
        self._limit = limit
        self._has_work.set()

    async def has_peers(self) -> bool:
        leases = await self._open.scripts.execute("ZRANGE", self._keys.leases, 0, 2)
        return not {*map(_text, leases)} <= {self._leases.main, self._leases.marked}

    def ack(self, delivery: Delivery) -> None:
        self._held.ack(delivery)
        if self._broadcasts.held and self._broadcasts.held.pop(delivery, None) is not None:
            self._has_work.set()

    def flush(self) -> None:
        self._marks.send(self._connections.leases if self._connections else None)
        if self._held.acks:
            self._has_work.set()

    def mark(self, delivery: Delivery, answer: Callable[[bool], None]) -> None:
        if held := self._held.get(delivery):
            self._marks.add(held, answer)
        else:
            answer(delivery in self._broadcasts.held)

    def unmark(self, delivery: Delivery) -> None:
        if held := self._held.get(delivery):
            self._marks.add(held, None)

    async def restore(self, deliveries: Sequence[Delivery]) -> None:
        self._broadcasts.restore(deliveries)
        if claims := [held for each in deliveries if (held := self._held.get(each))]:
            await self._restorer.restore_held(self._open.scripts, claims)

    async def park(self, parkings: Sequence[Parking]) -> None:
        await self._broadcasts.park(parkings)
        pairs = [(held, each) for each in parkings if (held := self._held.get(each.delivery))]
        for batch in scripts.in_batches(pairs, lambda pair: len(pair[0].raw)):
            claims, entries = [], []
            for held, parking in batch:
                raw = await self._envelopes.amend(held.raw, parking.headers)
                # A new tag, as a message with the same one could overwrite the entry meanwhile.
                # Tasks that are due at the same time are promoted in the order of their tags.
                tag = f"celery-wire.{time.time_ns():016x}{secrets.token_hex(8)}"
                claims.append([held.tag, tag, repr(parking.until), held.list.queue])
                entries.append(write_entry(raw, held.list.queue))
            keys = [self._keys.queues, *(held.list.parked_key for held, _ in batch)]
            await self._run(scripts.PARK, keys, entries, claims=claims)
            self._held.remove([held for held, _ in batch])
            for held, parking in batch:
                self._lists.parked_in(held.list.key, parking.until)

    async def quarantine(self, delivery: Delivery, label: Label, rejected: bool = False) -> None:
        held = self._held.get(delivery)
        if (raw := held.raw if held else self._broadcasts.held.get(delivery)) is None:
            return
        fields: dict[str, str | bytes] = {**write_label(label), "original": raw}
        keys = self._keys.queues, self._keys.quarantine(delivery.queue)
        values = [word for pair in fields.items() for word in pair]
        tag = held.tag if held else False
        await self._run(scripts.QUARANTINE, keys, values, tag=tag, queue=delivery.queue)
        self._held.remove([held] if held else [])
        self._broadcasts.held.pop(delivery, None)
        self._has_work.set()

    async def take_over(self) -> None:
        await self._take_over(await self._renew(wants_lapsed=True))
        await self._restorer.restore_taken_over(self._open.scripts)

    async def close(self) -> None:
        with suppress(BrokerUnavailable, SendRefused):
            # Connecting again also finds the claims of a reply that was still on its way.
            await self.connect()
            await self._ack_and_claim(0)
            await self._restorer.restore_taken_over(self._open.scripts)
            await self.restore(self._held.unmarked())
            await self._run(scripts.END_LEASES)
        self._disconnect()

    @property
    def _open(self) -> _Connections:
        if self._connections is None:
            raise self._endpoint.errors.unavailable("not connected")
        return self._connections

    async def _run(
        self, script: Script, keys: Sequence[str] = (), values: Sequence[Any] = (), **request: Any
    ) -> Any:
        return await self._open.scripts.run(
            script, *self._leases.arguments(keys, values, **request)
        )

    def _disconnect(self) -> None:
        for connection in self._connections or ():
            connection.fail("the connection was closed")
        self._connections = None
        self._broadcasts.disconnect()

    async def _wait_out_errors(self, step: Callable[[], Awaitable[T]]) -> T:
        """An error reply leaves the connections and the claims as they are. `run` sees a loss."""
        while True:
            try:
                value = await step()
            except (BrokerUnavailable, SendRefused) as error:
                if not all(each.is_open for each in self._open):
                    raise
                self._outage.failed(error)
                await asyncio.sleep(self._outage.pause)
                self._lists.assume_all_changed()
            else:
                return value

    async def _claim_for_ever(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            self._has_work.clear()
            if await self._wait_out_errors(self._claim):
                continue
            wait = min(self._lists.next_due - time.time(), _UPKEEP_INTERVAL)
            timer = loop.call_later(wait, self._has_work.set) if self._lists.due else None
            await self._has_work.wait()
            if timer:
                timer.cancel()

    async def _claim(self) -> bool:
        """False if there was nothing to acknowledge, and no room or nothing to claim."""
        if self._restorer.taken_over:
            await self._restorer.restore_taken_over(self._open.scripts)
        if self._lists.next_due <= (now := time.time()):
            await self._promote([each for each, due in self._lists.due.items() if due <= now])
        while self._broadcasts.has_due and self._room():
            if delivery := await self._broadcasts.take():
                self._on_delivery(delivery)
        if not ((room := self._room() if self._lists.ready else 0) or self._held.acks):
            return False
        await self._ack_and_claim(room)
        return True

    def _room(self) -> int:
        limit, held = self._limit, self._held
        allowed = limit.messages if held.bytes < limit.bytes else min(limit.minimum, limit.messages)
        room = min(allowed - len(held) - len(self._broadcasts.held), scripts.MESSAGES_A_SCRIPT)
        return max(room, 0)

    async def _ack_and_claim(self, room: int) -> None:
        lists = sorted(self._lists.ready, key=lambda each: each.rank) if room else []
        if room:
            # Before asking, so that a report of a new message during the script is not lost.
            self._lists.ready = {}
        acks = list(self._held.acks)
        keys = [each.key for each in lists]
        described: list[tuple[Any, ...]] = [(each.rank, each.suffix) for each in lists]
        for position, each in enumerate(lists if self._lists.overdue else ()):
            if each in self._lists.overdue:
                keys.append(each.parked_key)
                described[position] += (len(keys),)
        empty, claimed = await self._run(
            scripts.ACK_AND_CLAIM,
            keys,
            acks=acks,
            room=room,
            bytes=scripts.BYTES_A_SCRIPT,
            lists=described,
            new_tag_prefix=f"celery-wire.{uuid.uuid4().hex}.",
        )
        self._held.acked(len(acks))
        self._lists.served(lists, claimed[1::3], empty)
        for tag, position, raw in zip(claimed[::3], claimed[1::3], claimed[2::3], strict=True):
            source = lists[position - 1]
            delivery = self._envelopes.unwrap_small(raw, source.queue)
            delivery = from_its_queue(delivery or await self._envelopes.unwrap(raw, source.queue))
            self._held.add(Held(delivery, tag.decode(), source, raw))
            self._on_delivery(delivery)

    async def _promote(self, lists: Sequence[PriorityList]) -> None:
        for each in lists:
            self._lists.due.pop(each, None)
        now = time.time()
        answers = await self._run(
            scripts.PROMOTE,
            [key for each in lists for key in (each.key, each.parked_key)],
            suffixes=[each.suffix for each in lists],
            bytes=scripts.BYTES_A_SCRIPT,
        )
        for each, (moved, next_due) in zip(lists, answers, strict=True):
            self._lists.promoted(each, bool(moved), float(next_due or math.inf), now)

    async def _renew_for_ever(self) -> NoReturn:
        while True:
            self._lists.look_at_changed_parked_sets()
            await asyncio.sleep(_UPKEEP_INTERVAL)
            if not await self._wait_out_errors(self._keep_up):
                raise BrokerUnavailable("this worker's lease lapsed, and its tasks were taken back")
            self._outage.ended()

    async def _keep_up(self) -> bool:
        """False if our own lease was gone."""
        renewed_before = self._renewed_at
        wants_lapsed = time.monotonic() >= self._take_over_at
        if (lapsed := await self._renew(wants_lapsed)) is None:
            return False
        now = time.monotonic()
        if now - renewed_before > LEASE_SECONDS / 2:  # What held us up may have held up our peers.
            self._take_over_at = now + _TAKEOVER_DELAY
        elif wants_lapsed:
            self._take_over_at = now + _TAKEOVER_INTERVAL
            await self._take_over(lapsed)
        if self._should_track_again:
            await self._track()
        if now >= self._poll_at or not self._lists.is_tracking:
            self._poll_at = now + _SAFETY_POLL_INTERVAL
            await self._lists.poll(self._open.leases)
            self._open.notices.send("PING")  # So that its silence would be noticed.
        return True

    async def _track(self) -> None:
        self._should_track_again = not await self._lists.track(
            self._open.scripts, self._open.notices
        )

    async def _renew(self, wants_lapsed: bool) -> list[str] | None:
        """Returns some lapsed leases, or None if our own was gone."""
        arguments = self._leases.arguments(wants_lapsed=wants_lapsed)
        was_there, lapsed = await self._open.leases.run(scripts.RENEW, *arguments)
        self._renewed_at = time.monotonic()
        return [_text(lease) for lease in lapsed] if was_there else None

    async def _take_over(self, lapsed: list[str] | None) -> None:
        arguments = self._leases.arguments(
            [*map(self._keys.claims, lapsed or ()), *(e.parked_key for e in self._lists.overdue)],
            lapsed or (),
            clock_skew=_CLOCK_SKEW,
            stale=repr(time.time() - self._visibility_timeout),
        )
        if taken := await self._open.leases.run(scripts.TAKE_OVER, *arguments):
            logger.warning("Restoring %d messages that a lost worker held", len(taken))
            self._restorer.taken_over += map(_text, taken)
            self._has_work.set()


def _text(reply: bytes) -> str:
    return reply.decode(errors="replace")
