"""Beat's state on RabbitMQ: a stream, which is replicated and which most policies leave alone.

A beat first appends a claim. If that wins, it publishes the tasks and the new state in one
transaction. An exclusive queue would be a simpler lock, but from RabbitMQ 4.2 on it stays locked
for as long as its node is down.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import amqp

from celery_wire.brokers.base import QueueUnavailable, Refusals, StoredBeatState
from celery_wire.brokers.rabbitmq import topology
from celery_wire.brokers.rabbitmq.beat_log import ARGUMENTS, BeatLog, new_id
from celery_wire.brokers.rabbitmq.beat_version_1 import Version1
from celery_wire.brokers.rabbitmq.connection import Address
from celery_wire.brokers.rabbitmq.errors import is_lasting
from celery_wire.brokers.rabbitmq.publications import publication_of
from celery_wire.brokers.rabbitmq.publisher import Publisher
from celery_wire.brokers.rabbitmq.stream_log import StreamLog
from celery_wire.errors import BrokerBlocked, BrokerMisconfigured, BrokerUnavailable, SendRefused
from celery_wire.protocol.routing import Send

# It overrides the URL's heartbeat. RabbitMQ disconnects a beat that hangs within three of these
# intervals, so that it cannot commit once its claim has lapsed.
_HEARTBEAT_SECONDS = 5
_CLAIM_SECONDS = 20.0
# A load that takes longer has met an alarm or an election, which holds up the claim's owner too.
_SLOW_LOAD_SECONDS = 3.0
# Between attempts at a queue that does not answer, each of which holds up all ticks.
_LONGEST_PAUSE = 60.0
_PERMISSIONS = (
    "Beat keeps its state on the broker: give its user the configure, write and read "
    "permissions on names that start with `celery-wire.`"
)


class RabbitBeatStore:
    """The BeatStore interface on RabbitMQ, with a connection of its own."""

    def __init__(self, address: Address, publisher: Publisher, name: str) -> None:
        self._address = address
        self._publisher = publisher
        self._stream = topology.own_name("beat.entries", name)
        self._version_1 = Version1(name)
        self._log: BeatLog | None = None
        # Whether the connection was blocked while it waited for an answer.
        self._was_blocked = False
        # The latest state that we have read, in case a new connection finds none.
        self._state: bytes | None = None
        # The head when we last loaded or committed.
        self._head: str | None = None
        # A claim that we need not wait for: ours with no transaction under way, or a lapsed one.
        self._void_claim: str | None = None
        # Only since the last load, as a queue can expire or be deleted between two ticks.
        self._declared: set[Hashable] = set()
        # For each queue that has not answered: the last pause, and when it ends.
        self._unavailable: dict[Hashable, tuple[float, float]] = {}

    def load(self) -> StoredBeatState:
        self._declared.clear()
        with self._connected() as log:
            started = time.monotonic()
            version_1, version_1_leads = self._version_1.load(log)
            log.connection.pump()
            log.connection.heartbeat_tick()
        now, self._head = time.monotonic(), log.head
        if log.claimed_since is not None and now - started > _SLOW_LOAD_SECONDS:
            log.claimed_since = now
        state = log.state or self._state
        return StoredBeatState(state, self._is_claimed(log), version_1, version_1_leads)

    def peek(self) -> StoredBeatState:
        states = StreamLog(self._address, self._publisher, self._stream, ARGUMENTS).read()
        version_1 = self._publisher.on_channel(self._version_1.peek)
        return StoredBeatState(bytes(states[-1].body) if states else None, version_1=version_1)

    def declare(self, sends: Sequence[Send]) -> None:
        for key, declare in (need for send in sends for need in publication_of(send).needs):
            if key in self._declared:
                continue
            now = time.monotonic()
            pause, retry_at = self._unavailable.get(key, (0, now))
            if retry_at <= now and self._declare(declare):
                self._declared.add(key)
                self._unavailable.pop(key, None)
                continue
            if retry_at <= now:
                pause = min(max(2 * pause, self._address.timeout), _LONGEST_PAUSE)
                self._unavailable[key] = pause, time.monotonic() + pause
            raise QueueUnavailable("its queue does not answer, as when that queue's node is down")

    def commit(self, state: bytes, sends: Sequence[Send]) -> Refusals | None:
        publications = [publication_of(send) for send in sends]
        with self._connected() as log:
            if log.head != self._head or self._is_claimed(log):
                return None
            claim = self._void_claim = new_id()
            log.append(claim, follows=self._head)
            if log.head != claim:
                return None
            self._void_claim, self._head = None, new_id()
            try:
                return log.append(self._head, state, along_with=publications)
            except amqp.ChannelError as error:
                self._void_claim = claim
                if not sends:
                    raise
                raise SendRefused(f"RabbitMQ refused: {error}") from None

    def delete_version_1(self) -> None:
        with self._connected() as log:
            self._version_1.delete(log)

    def close(self) -> None:
        log, self._log, self._was_blocked = self._log, None, False
        if log:
            self._state = log.state or self._state
            log.connection.shut()

    def _declare(self, declare: Callable[[Any], None]) -> bool:
        """Returns whether the queue has answered."""
        with self._connected() as log:
            channel = log.connection.open_channel()
            try:
                declare(channel)
            except (TimeoutError, amqp.ChannelError) as error:
                if log.connection.blocked:
                    raise
                if is_lasting(error):
                    channel.close()
                    raise SendRefused(f"RabbitMQ refused: {error}") from None
                # The next connection would start the wait for a lapsed claim again.
                if not self._is_claimed(log):
                    self._void_claim = log.head
                # A late answer would be taken for that of another request.
                self.close()
                return False
            channel.close()
            return True

    def _is_claimed(self, log: BeatLog) -> bool:
        if log.claimed_since is None or log.head == self._void_claim:
            return False
        return time.monotonic() - log.claimed_since < _CLAIM_SECONDS

    @contextmanager
    def _connected(self) -> Iterator[BeatLog]:
        try:
            with self._address.reachable():
                try:
                    yield self._open_log()
                except TimeoutError:
                    if not (self._log and self._log.connection.blocked):
                        raise
                    # Keep the connection. RabbitMQ would not notice its end until the alarm's.
                    self._was_blocked = True
                    raise self._address.blocked() from None
        except BrokerBlocked:
            raise
        except BrokerUnavailable as error:
            self.close()
            if "ACCESS_REFUSED - " in str(error) and not isinstance(error, BrokerMisconfigured):
                raise BrokerMisconfigured(f"{error}. {_PERMISSIONS}") from None
            # This node may be one that has no replica of the stream, and so cannot serve it.
            self._address.last_good = (self._address.last_good + 1) % len(self._address.nodes)
            raise

    def _open_log(self) -> BeatLog:
        if self._log and self._was_blocked:
            self._log.connection.pump()
            self._log.connection.heartbeat_tick()
            if self._log.connection.blocked:
                raise self._address.blocked()
            self.close()
        if self._log is None:
            self._log = BeatLog(self._address.connect(_HEARTBEAT_SECONDS), self._stream)
            self._log.catch_up()
        return self._log
