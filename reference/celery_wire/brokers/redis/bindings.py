"""Exchanges on Redis: sets of bindings, which each producer reads for itself. No I/O."""

import re
from collections.abc import Iterable, Iterator

from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.routing import Queue, topic_pattern


class Bindings:
    """Remembers which queues this process has bound, and finds the queues of a routing key."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._members: set[tuple[str, str]] = set()
        self._last_declared: dict[str, Queue] = {}

    def missing(self, queues: Iterable[Queue], again: bool = False) -> list[Queue]:
        """Those whose `commands` have to be sent."""
        return [queue for queue in queues if again or self._last_declared.get(queue.name) != queue]

    def commands(self, queue: Queue) -> list[tuple[str, str, str]]:
        # Celery's workers delete an exchange's bindings unless some are permanent.
        return [
            ("SADD", key, member)
            for exchange, member in self._members_of(queue)
            for key in (self._keys.permanent_bindings(exchange), self._keys.bindings(exchange))
        ]

    def declared(self, queues: Iterable[Queue]) -> None:
        for queue in queues:
            self._members.update(self._members_of(queue))
            self._last_declared[queue.name] = queue

    def queues(self, exchange: str, routing_key: str, stored: Iterable[bytes]) -> list[str]:
        """`stored` is the exchange's set of bindings."""
        members = {member.decode(errors="replace") for member in stored}
        # Redis may have been restarted empty since we declared these.
        members.update(member for name, member in list(self._members) if name == exchange)
        bindings = (member.split(self._keys.separator) for member in members)
        return sorted({b[2] for b in bindings if len(b) == 3 and _matches(b[0], b[1], routing_key)})

    def _members_of(self, queue: Queue) -> Iterator[tuple[str, str]]:
        """Each exchange, with the member of its set that binds the queue."""
        for binding in () if queue.no_declare else queue.all_bindings:
            kind, key = binding.exchange.type, binding.routing_key
            if kind not in ("direct", "topic"):
                cause = "keeps nothing" if kind == "fanout" else "does not exist"
                raise ConfigurationError(
                    f"queue {queue.name!r}: on Redis a {kind} exchange {cause}, "
                    "so it cannot carry tasks; use a topic exchange"
                )
            pattern = topic_pattern(key) if kind == "topic" else ""
            yield binding.exchange.name, self._keys.separator.join((key, pattern, queue.name))


def _matches(key: str, pattern: str, routing_key: str) -> bool:
    # The pattern is made again from the key, so that a peer's regular expression is never run.
    return bool(re.match(topic_pattern(key), routing_key)) if pattern else key == routing_key
