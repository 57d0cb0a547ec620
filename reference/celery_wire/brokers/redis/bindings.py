"""Exchanges on Redis: sets of bindings, which each producer reads for itself."""

import re
from collections.abc import Iterable

from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.envelope import SEPARATOR
from celery_wire.protocol.routing import Queue, topic_pattern


class Bindings:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._client = server.client
        self._keys = keys
        self._declared: set[tuple[str, str]] = set()
        self._last_declared: dict[str, Queue] = {}

    def declare(self, queues: Iterable[Queue], again: bool = False) -> None:
        for queue in queues:
            if not again and self._last_declared.get(queue.name) == queue:
                continue
            exchange = queue.bound_exchange
            if not exchange.name:
                continue
            if exchange.type == "fanout":
                raise ConfigurationError(
                    f"queue {queue.name!r}: on Redis a fanout exchange keeps nothing, "
                    "so it cannot carry tasks; use a topic exchange"
                )
            pattern = topic_pattern(queue.binding_key) if exchange.type == "topic" else ""
            member = SEPARATOR.join((queue.binding_key, pattern, queue.name))
            if again or (exchange.name, member) not in self._declared:
                # Celery's workers delete an exchange's bindings unless some are permanent.
                self._client.sadd(self._keys.permanent_bindings(exchange.name), member)
                self._client.sadd(self._keys.bindings(exchange.name), member)
                self._declared.add((exchange.name, member))
            self._last_declared[queue.name] = queue

    def lookup(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key]
        stored = self._client.smembers(self._keys.bindings(exchange))
        members = {member.decode(errors="replace") for member in stored}
        # Redis may have been restarted empty since we declared these.
        members.update(member for name, member in list(self._declared) if name == exchange)
        bindings = (member.split(SEPARATOR) for member in members)
        return sorted({b[2] for b in bindings if len(b) == 3 and _matches(b[0], b[1], routing_key)})


def _matches(key: str, pattern: str, routing_key: str) -> bool:
    # The pattern is made again from the key: a peer's regular expression is not to be run.
    return bool(re.match(topic_pattern(key), routing_key)) if pattern else key == routing_key
