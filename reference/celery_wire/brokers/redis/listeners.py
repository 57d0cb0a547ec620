"""Reading messages that need no acknowledgement from Redis."""

import math
import time
from contextlib import suppress
from socket import socket

import redis

from celery_wire.brokers.redis.client import Server, is_on_replica, socket_of
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol import envelope
from celery_wire.protocol.control.requests import REPLY_LIFETIME, reply_exchange
from celery_wire.protocol.message import Message
from celery_wire.settings import Settings

_PING_INTERVAL = 5
_MAX_BATCH = 1000
_REPLY_POLL_INTERVAL = 0.005

# KEYS: the reply exchange's bindings, our list, our bindings' deadlines, kombu's deadlines.
# ARGV: our binding, its seconds, the list's seconds, the exchange.
#
# Workers push replies without an expiry, and an empty list cannot have one. So the list starts
# with a placeholder. Celery's controllers use the same set of bindings, so the set is given an
# expiry only while every binding in it has one of our deadlines.
_OPEN_REPLIES = """
local now = tonumber(redis.call('TIME')[1])
for _, stale in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now)) do
    redis.call('SREM', KEYS[1], stale)
    redis.call('ZREM', KEYS[3], stale)
end
redis.call('RPUSH', KEYS[2], '')
redis.call('EXPIRE', KEYS[2], ARGV[3])
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('ZADD', KEYS[3], now + ARGV[2], ARGV[1])
local last = redis.call('ZRANGE', KEYS[3], -1, -1, 'WITHSCORES')[2]
redis.call('EXPIREAT', KEYS[3], last + 86400)
redis.call('ZADD', KEYS[4], 'XX', 'GT', last, ARGV[4])
for _, binding in ipairs(redis.call('SMEMBERS', KEYS[1])) do
    if not redis.call('ZSCORE', KEYS[3], binding) then return redis.call('PERSIST', KEYS[1]) end
end
redis.call('EXPIREAT', KEYS[1], last)
"""


class ListListener:
    """Pops messages from a list, such as a reply queue of the rpc backend."""

    def __init__(self, server: Server, key: str, settings: Settings) -> None:
        self._server = server
        self._key = key
        self._limits = settings.limits
        # A blocking pop must end before the socket's own timeout does.
        self._longest_wait = settings.broker_timeout / 2

    def receive(self, timeout: float) -> list[Message]:
        client = self._server.client
        with self._server.reachable():
            raws = client.rpop(self._key, 100) or []
            # Redis counts whole milliseconds, and a timeout of 0 would block for ever.
            if not raws and timeout >= 0.002:
                popped = client.brpop([self._key], min(timeout, self._longest_wait))
                raws = [popped[1]] if popped else []
        return [envelope.unwrap(raw, "", self._limits).message for raw in raws]

    def close(self) -> None:
        """The list has an expiry of its own."""


class ReplyListener:
    """Binds a list to the reply exchange, and polls it for replies to a control request.

    Its keys expire, so a controller that is killed leaves none for good (CTRL-020).
    """

    def __init__(
        self, server: Server, keys: Keys, routing_key: str, seconds: float, settings: Settings
    ) -> None:
        exchange = reply_exchange(settings.control_exchange).name
        queue = f"{routing_key}.{exchange}"
        self._server = server
        self._limits = settings.limits
        self._binding = keys.separator.join((routing_key, "", queue))
        self._bindings, self._list = keys.bindings(exchange), keys.list(queue, 0)
        self._deadlines = keys.own("reply-deadlines")
        bound_for = math.ceil(min(seconds, 86400)) + 10
        names = (self._bindings, self._list, self._deadlines, keys.binding_deadlines)
        values = (self._binding, bound_for, bound_for + REPLY_LIFETIME, exchange)
        with server.reachable():
            server.client.eval(_OPEN_REPLIES, len(names), *names, *values)

    def receive(self, timeout: float) -> list[Message]:
        # A blocking pop would take the placeholder, and the list's expiry with it.
        time.sleep(min(timeout, _REPLY_POLL_INTERVAL))
        with self._server.reachable():
            transaction = self._server.client.pipeline()
            raws, _ = transaction.lrange(self._list, 0, -2).ltrim(self._list, -1, -1).execute()
        return [envelope.unwrap(raw, "", self._limits).message for raw in reversed(raws)]

    def close(self) -> None:
        """Remove the binding, and let the list expire (CTRL-019)."""
        with suppress(BrokerUnavailable), self._server.reachable():
            transaction = self._server.client.pipeline()
            transaction.srem(self._bindings, self._binding).zrem(self._deadlines, self._binding)
            # A worker that has just read the binding may still push, so the expiry must stay.
            transaction.expire(self._list, 2).execute()


class ChannelListener:
    """Subscribes to a pattern of pub/sub channels, for control requests or events."""

    def __init__(self, server: Server, pattern: str, settings: Settings) -> None:
        self._server = server
        self._limits = settings.limits
        self._timeout = settings.broker_timeout
        self._connection = server.connection()
        # A connection that has subscribed cannot ask whether its server is still the primary.
        self._beside = server.connection()
        with server.reachable():
            self._began_on_replica = is_on_replica(self._beside)
            self._connection.send_command("PSUBSCRIBE", pattern)
            self._connection.read_response()
        self._received_at = time.monotonic()
        self._pinged_at: float | None = None

    def socket(self) -> socket:
        if not (connected := socket_of(self._connection)):
            raise BrokerUnavailable(f"not connected to the broker at {self._server.location}")
        return connected

    def receive(self, timeout: float) -> list[Message]:
        self.socket()  # redis-py would reconnect unnoticed, without the subscription.
        raws: list[bytes] = []
        with self._server.reachable():
            while len(raws) < _MAX_BATCH and self._connection.can_read(0 if raws else timeout):
                # A Redis that is busy, or cannot save, answers a ping with an error.
                with suppress(redis.ResponseError):
                    kind, *_, payload = self._connection.read_response()
                    raws += [payload] if kind == b"pmessage" else []
                self._received_at, self._pinged_at = time.monotonic(), None
                timeout = 0
            self._check_alive()
        return [envelope.unwrap(raw, "", self._limits).message for raw in raws]

    def close(self) -> None:
        self._connection.disconnect()
        self._beside.disconnect()

    def _check_alive(self) -> None:
        """Ping an idle connection, and raise if Redis does not answer (SAFE-024)."""
        now = time.monotonic()
        if self._pinged_at is None and now - self._received_at > _PING_INTERVAL:
            if self._was_demoted():
                raise redis.ConnectionError("it has become a replica")
            self._connection.send_command("PING", check_health=False)
            self._pinged_at = now
        elif self._pinged_at is not None and now - self._pinged_at > self._timeout:
            raise TimeoutError(f"no answer in {self._timeout:g} s")

    def _was_demoted(self) -> bool:
        try:
            return not self._began_on_replica and is_on_replica(self._beside)
        except redis.ConnectionError:  # Redis's `timeout` closes idle connections, not subscribers.
            return is_on_replica(self._beside)
