"""Marking the tasks of a batch from the pool process that runs them (SAFE-008)."""

import time
from typing import Any

import hiredis
import redis

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.held import HeldClaims
from celery_wire.brokers.redis.leases import Leases
from celery_wire.brokers.redis.marks import cut_off_suffix
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.message import Delivery

# Seconds for which an answer is awaited, with the outcome of the task before it not yet reported.
_TIMEOUT = 0.25
# After any error, the main process does all marking for this many seconds. It can wait one out.
_ERROR_PAUSE = 5


class RedisProcessMarker:
    """The ProcessMarker interface. Each process connects when it gets its first such batch."""

    def __init__(self, url: str, leases: Leases, held: HeldClaims) -> None:
        self._url = url
        self._leases = leases
        self._held = held
        self._connection: Any = None
        self._retry_at = 0.0

    def hand_over(self, delivery: Delivery) -> Any:
        if not (held := self._held.get(delivery)):
            return None
        held.is_marked = True
        return held.tag, held.list.suffix, cut_off_suffix(delivery.queue)

    def send(self, claim: Any) -> None:
        if self._connection:
            script = "EVALSHA", scripts.MARK_NEXT.digest
        elif time.monotonic() >= self._retry_at:
            script = "EVAL", scripts.MARK_NEXT.text
            self._connection = Server("broker", self._url, _TIMEOUT, BrokerUnavailable).connection()
            self._connection.socket_timeout = self._connection.socket_connect_timeout = _TIMEOUT
        else:
            return
        keys = self._leases.keys
        words = *script, len(keys), *keys, *self._leases.marking(), *claim
        try:
            command = hiredis.pack_command(words)  # type: ignore[arg-type]
            self._connection.send_packed_command([command], False)
        except (redis.RedisError, OSError, UnicodeError):
            self._give_up()

    def is_confirmed(self) -> bool:
        try:
            return bool(self._connection and self._connection.read_response())
        except (redis.RedisError, OSError):
            self._give_up()
            return False

    def _give_up(self) -> None:
        self._connection.disconnect()
        self._connection, self._retry_at = None, time.monotonic() + _ERROR_PAUSE
