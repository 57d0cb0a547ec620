"""Publishing on Redis."""

import uuid
from collections.abc import Sequence
from typing import Any

import redis

from celery_wire.brokers.base import BeatLock, Listener, QueueAdmin, RevocationStore, Subscription
from celery_wire.brokers.redis.admin import RedisAdmin
from celery_wire.brokers.redis.beat_lock import RedisBeatLock
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.consumer import RedisConsumer
from celery_wire.brokers.redis.keys import Keys, glob_escape
from celery_wire.brokers.redis.listeners import ChannelListener, ListListener, ReplyListener
from celery_wire.brokers.redis.revocations import RedisRevocations
from celery_wire.errors import BrokerUnavailable, EncodeError, SendRefused
from celery_wire.protocol import envelope
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.settings import Settings

_MOST_IN_ONE_PUSH = 1000

# KEYS: `unacked`, its index, a list and the list's parked set. Returns how many it deleted, and
# how many parked tasks are left for the next call.
_PURGE = """
local count = redis.call('LLEN', KEYS[3])
redis.call('UNLINK', KEYS[3])
for _, tag in ipairs(redis.call('ZRANGE', KEYS[4], 0, 999)) do
    count = count + redis.call('HDEL', KEYS[1], tag)
    redis.call('ZREM', KEYS[2], tag)
    redis.call('ZREM', KEYS[4], tag)
end
return {count, redis.call('ZCARD', KEYS[4])}
"""


class RedisBroker:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._server = Server("broker", url, settings.broker_timeout, BrokerUnavailable)
        self._keys = Keys(settings.broker_key_prefix)
        self._bindings = Bindings(self._server, self._keys)
        self.revocations: RevocationStore = RedisRevocations(self._server, self._keys)
        self.admin: QueueAdmin = RedisAdmin(
            self._server, self._keys, settings.limits, self.consumer
        )
        self.location = self._server.location

    def publish(self, sends: Sequence[Send]) -> None:
        with self._server.reachable():
            try:
                self._server.execute(self._commands(sends))
            except redis.ResponseError as error:
                # Both pass with a failover, and say nothing against the message.
                if isinstance(error, redis.ReadOnlyError) or str(error).startswith("NOREPLICAS"):
                    raise
                raise SendRefused(f"Redis at {self.location} refused a message: {error}") from None

    def _commands(self, sends: Sequence[Send]) -> list[list[Any]]:
        commands: list[list[Any]] = []
        for send in sends:
            for key, raw in self._pushes(send):
                last = commands[-1] if commands else []
                if last[:2] == ["LPUSH", key] and len(last) < _MOST_IN_ONE_PUSH:
                    last.append(raw)
                else:
                    commands.append(["LPUSH", key, raw])
                if send.route.lifetime:
                    commands.append(["EXPIRE", key, send.route.lifetime])
        return commands

    def _pushes(self, send: Send) -> list[tuple[str, bytes]]:
        route, message = send.route, send.message
        self._bindings.declare(route.declare)
        queues = self._bindings.lookup(route.exchange, route.routing_key)
        if not queues and route.mandatory:
            raise SendRefused(
                f"no queue is bound to exchange {route.exchange!r} by key {route.routing_key!r}"
            )
        try:
            # Each copy has a tag of its own, since all queues share one table of claims.
            return [
                (
                    self._keys.list(queue, message.priority),
                    envelope.wrap(message, route.exchange, route.routing_key, str(uuid.uuid4())),
                )
                for queue in queues
            ]
        except EncodeError as error:
            raise EncodeError(f"the headers {error}") from None

    def beat_lock(self, name: str) -> BeatLock:
        return RedisBeatLock(self._server, self._keys, name, self._pushes)

    def consumer(self, worker: str) -> RedisConsumer:
        return RedisConsumer(self._server, self._keys, self._bindings, worker, self._settings)

    def listen_for_results(self, queue: str) -> Listener:
        return ListListener(self._server, self._keys.list(queue, 0), self._settings)

    def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int:
        channel = self._keys.channel(self._server.database, exchange.name)
        raw = envelope.wrap(message, exchange.name, routing_key, str(uuid.uuid4()))
        with self._server.reachable():
            suffix = f"/{routing_key}" if routing_key else ""
            return int(self._server.client.publish(channel + suffix, raw))

    def subscribe(self, exchange: Exchange, pattern: str) -> Subscription:
        channel = self._keys.channel(self._server.database, exchange.name)
        suffix = f"/{pattern.replace('#', '*')}" if pattern else ""
        return ChannelListener(self._server, glob_escape(channel) + suffix, self._settings)

    def listen_for_replies(self, routing_key: str, seconds: float) -> Listener:
        return ReplyListener(self._server, self._keys, routing_key, seconds, self._settings)

    def purge(self, queue: str) -> int:
        keys, deleted = self._keys, 0
        with self._server.reachable():
            for key in keys.lists(queue):
                left = True
                while left:
                    count, left = self._server.client.eval(
                        _PURGE, 4, keys.unacked, keys.unacked_index, key, keys.parked(key)
                    )
                    deleted += count
        return deleted

    def close(self) -> None:
        self._server.close()
