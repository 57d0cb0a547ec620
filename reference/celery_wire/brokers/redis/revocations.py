"""Revokes and counts of attempts, kept in Redis."""

from celery_wire.brokers.base import ATTEMPTS_LIFETIME
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.protocol.safety.revocation import (
    REVOKE_LIFETIME,
    Revocation,
    read_revocation,
    write_revocation,
)

# The first command of each only counts as a write, after which a full Redis lets a script go on.
# A worker that could not make these writes would be held up, and workers are what empties Redis.
_REVOKE = """
redis.call('ZREM', KEYS[1], '')
redis.call('ZADD', KEYS[1], 'GT', ARGV[1], ARGV[2])
"""
_COUNT = """
redis.call('EXPIRE', KEYS[1], ARGV[1])
redis.call('INCR', KEYS[1])
redis.call('EXPIRE', KEYS[1], ARGV[1])
"""


class RedisRevocations:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._server = server
        self._client = server.client
        self._keys = keys

    def record(self, revocation: Revocation, now: float, latest_due: float = 0) -> float:
        with self._server.reachable():
            # Parked tasks are scored by their ETA, and any of them might be the one.
            furthest = self._client.zrange(self._keys.unacked_index, -1, -1, withscores=True)
            until: float = (
                max([now, latest_due, *(score for _, score in furthest)]) + REVOKE_LIFETIME
            )
            record = write_revocation(revocation)
            self._server.execute([["EVAL", _REVOKE, 1, self._keys.revoked, until, record]])
        return until

    def read(self) -> list[tuple[Revocation, float]]:
        with self._server.reachable():
            records = self._client.zrange(self._keys.revoked, 0, -1, withscores=True)
        return [(read_revocation(record), until) for record, until in records]

    def forget(self, before: float) -> None:
        with self._server.reachable():
            self._client.zremrangebyscore(self._keys.revoked, "-inf", before)

    def attempts(self, fingerprint: str) -> int:
        with self._server.reachable():
            return int(self._client.get(self._keys.attempts(fingerprint)) or 0)

    def count_attempt(self, fingerprint: str) -> None:
        key = self._keys.attempts(fingerprint)
        with self._server.reachable():
            self._client.eval(_COUNT, 1, key, ATTEMPTS_LIFETIME)

    def forget_attempts(self, fingerprint: str) -> None:
        with self._server.reachable():
            self._client.delete(self._keys.attempts(fingerprint))
