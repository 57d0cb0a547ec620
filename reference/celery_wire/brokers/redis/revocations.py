"""Revokes, kept in a sorted set on Redis (SAFE-017)."""

from typing import Any

from celery_wire.brokers.redis import scripts
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.protocol.safety.revocation import (
    REVOKE_LIFETIME,
    Revocation,
    read_revocation,
    write_revocation,
)


def record_arguments(
    keys: Keys, revocation: Revocation, since: float
) -> tuple[list[str], list[Any]]:
    """The keys and values of the script that records a revoke."""
    values = [write_revocation(revocation), repr(since), REVOKE_LIFETIME]
    return [keys.revoked, keys.unacked_index], values


class RedisRevocations:
    """The RevocationStore interface on Redis."""

    def __init__(self, server: Server, keys: Keys) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> None:
        keys, values = record_arguments(self._keys, revocation, max(now, latest_due))
        with self._server.reachable(is_send=True):
            script = scripts.RECORD_REVOCATION.text
            self._server.execute([["EVAL", script, len(keys), *keys, *values]])

    def read(self) -> list[tuple[Revocation, float]]:
        with self._server.reachable():
            records = self._client.zrange(self._keys.revoked, 0, -1, withscores=True)
        return [(read_revocation(record), until) for record, until in records]

    def forget(self, before: float) -> None:
        with self._server.reachable():
            self._client.zremrangebyscore(self._keys.revoked, "-inf", before)
