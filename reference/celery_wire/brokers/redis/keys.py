"""The names of the broker's keys: Celery's first, then ours."""

import re

from msgspec import Struct

from celery_wire.protocol.envelope import priority_list, priority_lists


class Keys(Struct, frozen=True):
    """Each name starts with the key prefix (REDIS-020)."""

    prefix: str

    def list(self, queue: str, priority: int) -> str:
        return self.prefix + priority_list(queue, priority)

    def lists(self, queue: str) -> tuple[str, ...]:
        return tuple(self.prefix + name for name in priority_lists(queue))

    def bindings(self, exchange: str) -> str:
        return f"{self.prefix}_kombu.binding.{exchange}"

    def permanent_bindings(self, exchange: str) -> str:
        return f"{self.prefix}_kombu.binding_permanent.{exchange}"

    @property
    def binding_deadlines(self) -> str:
        return f"{self.prefix}_kombu.binding_deadlines"

    def channel(self, database: int, exchange: str) -> str:
        return f"{self.prefix}/{database}.{exchange}"

    @property
    def unacked(self) -> str:
        return f"{self.prefix}unacked"

    @property
    def unacked_index(self) -> str:
        return f"{self.prefix}unacked_index"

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

    def attempts(self, fingerprint: str) -> str:
        return self.own(f"attempts.{fingerprint}")

    def claims(self, lease: str) -> str:
        return self.own(f"claims.{lease}")

    def parked(self, list_key: str) -> str:
        return self.own(f"parked.{list_key.removeprefix(self.prefix)}")

    def quarantine(self, queue: str) -> str:
        return self.own(f"quarantine.{queue}")

    def of_queue(self, queue: str) -> tuple[str, ...]:
        return *self.lists(queue), *map(self.parked, self.lists(queue)), self.quarantine(queue)


def glob_escape(name: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)
