"""Redis as a broker, for clients and commands. Each call blocks until it is answered."""

from collections.abc import Sequence

from celery_wire.brokers.base import BeatStore, Listener, QueueAdmin, RevocationStore, Subscription
from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.admin import RedisAdmin
from celery_wire.brokers.redis.beat_store import RedisBeatStore
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.listeners import ChannelListener, ListListener, ReplyListener
from celery_wire.brokers.redis.pushes import Push, broadcast_command, push_commands, pushes_of
from celery_wire.brokers.redis.revocations import RedisRevocations
from celery_wire.errors import BrokerUnavailable
from celery_wire.protocol.message import Message
from celery_wire.protocol.routing import Exchange, Send
from celery_wire.settings import Settings


class RedisBroker:
    """The Broker interface on Redis."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._server = Server("broker", url, settings.broker_timeout, BrokerUnavailable)
        self._keys = Keys(settings)
        self._bindings = Bindings(self._keys)
        self.revocations: RevocationStore = RedisRevocations(self._server, self._keys)
        self.admin: QueueAdmin = RedisAdmin(self._server, self._keys, settings)
        self.location = self._server.location

    def publish(self, sends: Sequence[Send]) -> None:
        with self._server.reachable(is_send=True):
            self._server.execute(push_commands(p for send in sends for p in self._pushes(send)))

    def _pushes(self, send: Send) -> list[Push]:
        client, route = self._server.client, send.route
        if missing := self._bindings.missing(route.declare):
            self._server.execute([c for queue in missing for c in self._bindings.commands(queue)])
            self._bindings.declared(missing)
        queues = [route.routing_key]
        if route.exchange:
            stored = client.smembers(self._keys.bindings(route.exchange))
            queues = self._bindings.queues(route.exchange, route.routing_key, stored)
        return pushes_of(send, queues, self._keys)

    def beat_store(self, name: str) -> BeatStore:
        def pushes(send: Send) -> list[tuple[str, bytes]]:
            return [(push.key, push.envelope) for push in self._pushes(send)]

        return RedisBeatStore(self._server, self._keys, name, pushes)

    def listen_for_results(self, queue: str) -> Listener:
        return ListListener(self._server, self._keys.list(queue, 0), self._settings)

    def broadcast(self, exchange: Exchange, routing_key: str, message: Message) -> int:
        words = broadcast_command(self._keys, self._server.database, exchange, routing_key, message)
        with self._server.reachable():
            return int(self._server.client.execute_command(*words))

    def subscribe(self, exchange: Exchange, pattern: str) -> Subscription:
        channels = self._keys.channel_pattern(self._server.database, exchange.name, pattern)
        return ChannelListener(self._server, channels, self._settings)

    def listen_for_replies(self, routing_key: str, seconds: float) -> Listener:
        return ReplyListener(self._server, self._keys, routing_key, seconds, self._settings)

    def purge(self, queue: str) -> int:
        keys, deleted = self._keys, 0
        with self._server.reachable():
            for key in keys.lists(queue):
                left = True
                while left:
                    count, left = self._server.client.eval(
                        scripts.PURGE.text,
                        4,
                        keys.unacked,
                        keys.unacked_index,
                        key,
                        keys.parked(key),
                    )
                    deleted += count
        return deleted

    def close(self) -> None:
        self._server.close()
