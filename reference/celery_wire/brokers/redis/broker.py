"""Publishing on Redis."""

import re
import uuid
from collections.abc import Sequence

import redis

from celery_wire.brokers.base import Consumer, Listener
from celery_wire.brokers.redis.bindings import Bindings
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.consumer import RedisConsumer
from celery_wire.brokers.redis.keys import Keys
from celery_wire.brokers.redis.listeners import ListListener
from celery_wire.errors import BrokerUnavailable, EncodeError, SendRefused
from celery_wire.protocol import envelope
from celery_wire.protocol.routing import Send
from celery_wire.settings import Settings

# As long as RabbitMQ keeps an unused reply queue.
_REPLY_LIFETIME = 86400


class RedisBroker:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings = settings
        self._server = Server("broker", url, settings.broker_timeout, BrokerUnavailable)
        self._keys = Keys(settings.broker_key_prefix)
        self._bindings = Bindings(self._server, self._keys)
        self.location = self._server.location

    def publish(self, sends: Sequence[Send]) -> None:
        with self._server.reachable():
            try:
                commands = [command for send in sends for command in self._commands(send)]
                if len(commands) == 1:
                    self._server.client.execute_command(*commands[0])
                    return
                pipeline = self._server.client.pipeline(transaction=False)
                for command in commands:
                    pipeline.execute_command(*command)
                pipeline.execute()
            except redis.ReadOnlyError:
                raise
            except redis.ResponseError as error:
                # A pipeline's error quotes the command, and so the task's arguments.
                cause = re.sub(r"(?s)^Command # .* of pipeline caused error: ", "", str(error))
                raise SendRefused(f"Redis at {self.location} refused a message: {cause}") from None

    def _commands(self, send: Send) -> list[tuple[str | bytes | int, ...]]:
        route, message = send.route, send.message
        self._bindings.declare(route.declare)
        queues = self._bindings.lookup(route.exchange, route.routing_key)
        if not queues and route.mandatory:
            raise SendRefused(
                f"no queue is bound to exchange {route.exchange!r} by key {route.routing_key!r}"
            )
        commands: list[tuple[str | bytes | int, ...]] = []
        for queue in queues:
            # Each copy has a tag of its own, since all queues share one table of claims.
            try:
                raw = envelope.wrap(message, route.exchange, route.routing_key, str(uuid.uuid4()))
            except EncodeError as error:
                raise EncodeError(f"the headers {error}") from None
            key = self._keys.list(queue, message.priority)
            commands.append(("LPUSH", key, raw))
            if not message.persistent and not route.exchange:
                commands.append(("EXPIRE", key, _REPLY_LIFETIME))
        return commands

    def consumer(self, worker: str) -> Consumer:
        return RedisConsumer(self._server, self._keys, self._bindings, worker, self._settings)

    def listen_for_results(self, queue: str) -> Listener:
        return ListListener(self._server, self._keys.list(queue, 0), self._settings)

    def close(self) -> None:
        self._server.close()
