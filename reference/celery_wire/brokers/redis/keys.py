"""The names of the broker's keys: Celery's first, then ours."""

import re
from bisect import bisect

from celery_wire.settings import Settings

# kombu counts any higher number as this one.
_LEAST_URGENT = 9


class Keys:
    """Each name starts with the key prefix (REDIS-020)."""

    def __init__(self, settings: Settings) -> None:
        self.prefix = prefix = settings.broker_key_prefix
        self.separator = settings.redis_separator
        self.unacked = prefix + settings.redis_unacked_key
        self.unacked_index = prefix + settings.redis_unacked_index_key
        self._steps = settings.redis_priority_steps
        self._fanout_prefix = settings.redis_fanout_prefix
        self._has_fanout_patterns = settings.redis_fanout_patterns

    def list(self, queue: str, priority: int) -> str:
        return self._list(queue, min(max(priority, 0), _LEAST_URGENT))

    def lists(self, queue: str) -> tuple[str, ...]:
        """The lists that make up a queue, most urgent first."""
        return tuple(dict.fromkeys(self._list(queue, step) for step in self._steps))

    def _list(self, queue: str, priority: int) -> str:
        # As in kombu, a priority below the first step goes to the last.
        step = self._steps[bisect(self._steps, priority) - 1]
        return f"{self.prefix}{queue}{self.separator}{step}" if step else self.prefix + queue

    def bindings(self, exchange: str) -> str:
        return f"{self.prefix}_kombu.binding.{exchange}"

    def permanent_bindings(self, exchange: str) -> str:
        return f"{self.prefix}_kombu.binding_permanent.{exchange}"

    @property
    def binding_deadlines(self) -> str:
        return f"{self.prefix}_kombu.binding_deadlines"

    def channel(self, database: int, exchange: str, routing_key: str = "") -> str:
        name = self.prefix + self._fanout_prefix.replace("{db}", str(database)) + exchange
        return f"{name}/{routing_key}" if routing_key and self._has_fanout_patterns else name

    def channel_pattern(self, database: int, exchange: str, binding_key: str = "") -> str:
        """What to subscribe to. In the key, `*` and `#` match any text."""
        name = glob_escape(self.channel(database, exchange))
        has_key = binding_key and self._has_fanout_patterns
        return f"{name}/{binding_key.replace('#', '*')}" if has_key else name

    def own(self, name: str) -> str:
        return f"{self.prefix}celery-wire.{name}"

    @property
    def leases(self) -> str:
        return self.own("leases")

    @property
    def queues(self) -> str:
        return self.own("queues")

    @property
    def revoked(self) -> str:
        return self.own("revoked")

    @property
    def paused(self) -> str:
        return self.own("paused")

    def attempts(self, fingerprint: str) -> str:
        return self.own(f"attempts.{fingerprint}")

    def claims(self, lease: str) -> str:
        return self.own(f"claims.{lease}")

    def parked(self, list_key: str) -> str:
        return self.own(f"parked.{list_key.removeprefix(self.prefix)}")

    def quarantine(self, queue: str) -> str:
        return self.own(f"quarantine.{queue}")

    def failed(self, queue: str) -> str:
        return self.own(f"failed.{queue}")

    def failed_size(self, queue: str) -> str:
        return self.own(f"failed-size.{queue}")

    def of_queue(self, queue: str) -> tuple[str, ...]:
        return *self.lists(queue), *map(self.parked, self.lists(queue)), self.quarantine(queue)


def glob_escape(name: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)
