"""A worker's hold on Redis queues: claims under a lease, and parked tasks."""

import logging
import math
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from socket import socket

import redis
from msgspec import Struct

from celery_wire.brokers.base import Parking
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.claims import Claims, entry_suffix, read_entry, write_entry
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import BrokerBlocked, BrokerUnavailable
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Delivery
from celery_wire.protocol.routing import Queue, cut_off_queue, from_its_queue
from celery_wire.protocol.safety.quarantine import Label, write_label
from celery_wire.settings import Settings

logger = logging.getLogger(__name__)

LEASE_SECONDS = 12
# Leases are renewed, and lists and parked tasks looked at, this often.
_UPKEEP_INTERVAL = 0.5
# After an outage every lease looks lapsed. Peers get this long to reconnect and renew theirs.
_ADOPTION_GRACE = 4
_ADOPTION_INTERVAL = 2
# The script passes two arguments for each claim to one call, and Lua allows 8,000.
_MOST_AT_ONCE = 1000
# How far a dead worker's clock may have been ahead of ours, for its claims to be taken early.
_CLOCK_SKEW = 60


class _Claim(Struct, frozen=True):
    tag: str
    list_key: str
    raw: bytes


class RedisConsumer:
    def __init__(
        self, server: Server, keys: Keys, bindings: Bindings, worker: str, settings: Settings
    ) -> None:
        self._server = server
        self._keys = keys
        self._bindings = bindings
        self._limits = settings.limits
        self._visibility_timeout = settings.visibility_timeout
        self._claims = Claims(server, keys, worker)
        self._doorbell = server.connection()
        self._doorbell_wanted = False
        self._queues: list[Queue] = []
        self._prefetch = 0
        self._held: dict[Delivery, _Claim] = {}
        self._acks: list[str] = []
        self._may_have_messages = True
        self._upkeep_at = self._adopt_at = 0.0
        self._promote_at = math.inf

    def connect(self) -> None:
        self._disconnect()
        self._queues = []
        with self._server.reachable():
            self._claims.connection.connect()
            self._install_doorbell()
            self._renew(time.time())
            self._reconcile()
        self._upkeep_at = 0.0
        self._adopt_at = time.time() + _ADOPTION_GRACE

    def _install_doorbell(self) -> None:
        """Have Redis announce new messages. A blocking pop could not record its claim."""
        self._doorbell_wanted = False
        try:
            self._doorbell.send_command("CLIENT", "ID")
            client_id = self._doorbell.read_response()
            self._doorbell.send_command("SUBSCRIBE", "__redis__:invalidate")
            self._doorbell.read_response()
            self._claims.command("CLIENT", "TRACKING", "ON", "REDIRECT", client_id, "NOLOOP")
        except redis.OutOfMemoryError:
            self._doorbell_wanted = True  # A full Redis refuses subscriptions.
        except redis.ResponseError as error:
            logger.warning(
                "Redis refuses client tracking (%s), so an idle worker looks for tasks every %s s",
                error,
                _UPKEEP_INTERVAL,
            )

    def subscribe(self, queues: Sequence[Queue], prefetch: int) -> None:
        with suppress(BrokerBlocked), self._server.reachable():
            self._bindings.declare([q for q in queues if q not in self._queues], again=True)
        self._queues, self._prefetch = list(queues), prefetch
        self._may_have_messages = True

    def poll(self, now: float) -> list[Delivery]:
        with self._server.reachable():
            # If the clock was set back, the lease must not wait for it to catch up.
            if not self._upkeep_at - _UPKEEP_INTERVAL <= now < self._upkeep_at:
                self._upkeep(now)
            elif now >= self._promote_at:
                self._promote(now)
            while self._doorbell.can_read(0):
                self._doorbell.read_response()
                self._may_have_messages = True
            return self._exchange(now) if self._acks or self._room() else []

    def has_peers(self) -> bool:
        with self._server.reachable():
            return bool(self._claims.command("ZCARD", self._keys.leases) > 1)

    def wake_at(self) -> float:
        return 0.0 if self._acks or self._room() else min(self._upkeep_at, self._promote_at)

    def sockets(self) -> list[socket]:
        return [self._doorbell._sock]

    def ack(self, delivery: Delivery) -> None:
        if claim := self._held.pop(delivery, None):
            self._acks.append(claim.tag)

    def commit(self, delivery: Delivery) -> bool:
        if not (claim := self._held.get(delivery)):
            return False
        # Whoever restores a claim, Celery included, sends it where its entry says.
        cut_off = cut_off_queue(delivery.queue).name
        with self._server.reachable():
            is_ours = self._claims.run(
                scripts.REWRITE, write_entry(claim.raw, cut_off), tag=claim.tag
            )
            self._server.await_replica(self._claims.connection)
        self._held[delivery] = _Claim(claim.tag, self._keys.list(cut_off, 0), claim.raw)
        return bool(is_ours)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        # The last to be pushed is the first to be taken.
        held = [delivery for delivery in reversed(deliveries) if delivery in self._held]
        claims = [self._held[delivery] for delivery in held]
        with self._server.reachable():
            self._restore([(claim.tag, [claim.list_key], claim.raw) for claim in claims])
        for delivery in held:
            del self._held[delivery]

    def park(self, parkings: Sequence[Parking], now: float) -> None:
        parkings = [parking for parking in parkings if parking.delivery in self._held]
        claims, entries = [], []
        for parking in parkings:
            claim, queue = self._held[parking.delivery], parking.delivery.queue
            raw = claim.raw
            if parking.headers:
                raw = envelope.amend(raw, self._limits, parking.headers)
            # A message with the same tag could overwrite the entry while it waits.
            tag = f"celery-wire.{uuid.uuid4().hex}"
            claims.append([claim.tag, tag, self._keys.parked(claim.list_key), parking.until, queue])
            entries.append(write_entry(raw, queue))
            self._promote_at = min(self._promote_at, parking.until)
        with self._server.reachable():
            self._claims.run(scripts.PARK, *entries, claims=claims, queues=self._keys.queues)
        for parking in parkings:
            del self._held[parking.delivery]

    def quarantine(self, delivery: Delivery, label: Label) -> None:
        if not (claim := self._held.get(delivery)):
            return
        fields: dict[str, str | bytes] = {**write_label(label), "original": claim.raw}
        with self._server.reachable():
            self._claims.run(
                scripts.QUARANTINE,
                *(word for pair in fields.items() for word in pair),
                tag=claim.tag,
                key=self._keys.quarantine(delivery.queue),
                queue=delivery.queue,
                queues=self._keys.queues,
            )
        del self._held[delivery]

    def close(self) -> None:
        with suppress(BrokerUnavailable), self._server.reachable():
            self._claims.run(scripts.EXCHANGE, acks=self._acks, room=0)
            self.release(list(self._held))
            self._claims.run(scripts.RESIGN, lease=self._claims.lease)
        self._disconnect()

    def _disconnect(self) -> None:
        self._claims.connection.disconnect()
        self._doorbell.disconnect()

    def _room(self) -> int:
        wanted = self._may_have_messages and self._queues
        return min(max(self._prefetch - len(self._held), 0), _MOST_AT_ONCE) if wanted else 0

    def _lists(self) -> list[tuple[str, str]]:
        """Each list's key and queue: the most urgent lists of every queue first."""
        columns = [[(key, q.name) for key in self._keys.lists(q.name)] for q in self._queues]
        return [pair for row in zip(*columns, strict=True) for pair in row]

    def _exchange(self, now: float) -> list[Delivery]:
        room, lists = self._room(), self._lists()
        claimed = self._claims.run(
            scripts.EXCHANGE,
            acks=self._acks,
            room=room,
            lists=[(key, entry_suffix(queue)) for key, queue in lists],
            lease=self._claims.lease,
            now=now,
            spare=f"celery-wire.{uuid.uuid4().hex}.",
        )
        self._acks = []
        deliveries = []
        for tag, position, raw in zip(claimed[::3], claimed[1::3], claimed[2::3], strict=True):
            list_key, queue = lists[position - 1]
            deliveries.append(from_its_queue(envelope.unwrap(raw, queue, self._limits)))
            self._held[deliveries[-1]] = _Claim(tag.decode(), list_key, raw)
        if room:
            self._may_have_messages = len(deliveries) == room
            self._queues.append(self._queues.pop(0))  # So that no queue starves another.
        return deliveries

    def _upkeep(self, now: float) -> None:
        if not self._renew(now):
            raise BrokerUnavailable("this worker's lease lapsed, and its tasks were taken back")
        if self._doorbell_wanted:
            self._install_doorbell()
        self._promote(now)
        if now >= self._adopt_at:
            self.adopt(now)
        self._upkeep_at = now + _UPKEEP_INTERVAL

    def _renew(self, now: float) -> bool:
        lease = self._claims.lease
        return bool(self._claims.run(scripts.RENEW, lease=lease, seconds=LEASE_SECONDS, now=now))

    def _promote(self, now: float) -> None:
        lists = [(key, entry_suffix(queue), self._keys.parked(key)) for key, queue in self._lists()]
        # Lua would round the time when it turned a number into text.
        _, soonest = self._claims.run(scripts.PROMOTE, lists=lists, now=repr(now))
        self._promote_at = float(soonest) if soonest else math.inf
        self._may_have_messages = True

    def adopt(self, now: float) -> None:
        """Restore the claims of workers that are gone."""
        taken = self._claims.run(
            scripts.ADOPT,
            lease=self._claims.lease,
            claims_prefix=self._keys.claims(""),
            now=now,
            clock_skew=_CLOCK_SKEW,
            stale=now - self._visibility_timeout,
        )
        if taken:
            logger.warning("Restoring %d messages that a lost worker held", taken)
            self._reconcile()
        self._adopt_at = now + _ADOPTION_INTERVAL

    def _reconcile(self) -> None:
        """Forget what Redis no longer counts as ours, and restore what we do not know of."""
        ours = {tag.decode() for tag in self._claims.command("SMEMBERS", self._claims.key)}
        self._held = {d: claim for d, claim in self._held.items() if claim.tag in ours}
        self._acks = [tag for tag in self._acks if tag in ours]
        for tag in ours - {claim.tag for claim in self._held.values()} - set(self._acks):
            entry = self._claims.command("HGET", self._keys.unacked, tag)
            if entry is None:
                self._acks.append(tag)
            elif fields := read_entry(entry):
                raw, exchange, routing_key = fields
                priority = envelope.unwrap(raw, routing_key, self._limits).message.priority
                queues = self._bindings.lookup(exchange, routing_key) or [routing_key]
                self._restore([(tag, [self._keys.list(q, priority) for q in queues], raw)])
            else:
                logger.error("Leaving the unreadable entry %r in `unacked`", tag)
                self._claims.command("SREM", self._claims.key, tag)

    def _restore(self, claims: list[tuple[str, list[str], bytes]]) -> None:
        envelopes = [envelope.amend(raw, self._limits, {}, redelivered=True) for *_, raw in claims]
        self._claims.run(scripts.RESTORE, *envelopes, claims=[claim[:2] for claim in claims])
        self._may_have_messages = True
