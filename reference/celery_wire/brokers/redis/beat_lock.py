"""The beat lock on Redis: a key that expires, and a second key for beat's state."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import redis

from celery_wire.brokers.redis.client import Server, cause_of
from celery_wire.brokers.redis.keys import Keys
from celery_wire.errors import BrokerUnavailable, SendRefused
from celery_wire.protocol.routing import Send

_LOCK_SECONDS = 12

# Returns 2 if we held the lock already, 1 if we have just taken it, and 0 if another beat has it.
_HOLD = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return holder and 2 or 1
"""

# KEYS: the lock, the state, then lists. ARGV: our token, the state, then an envelope for each list.
_COMMIT = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
for number = 3, #KEYS do redis.call('LPUSH', KEYS[number], ARGV[number]) end
redis.call('SET', KEYS[2], ARGV[2])
return 1
"""

_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisBeatLock:
    """A BeatLock whose scripts check this beat's random token before they write."""

    def __init__(
        self,
        server: Server,
        keys: Keys,
        name: str,
        pushes: Callable[[Send], list[tuple[str, bytes]]],
    ) -> None:
        self._server = server
        self._client = server.client
        self._pushes = pushes
        self._lock_key = keys.own(f"beat.lead.{name}")
        self._state_key = keys.own(f"beat.state.{name}")
        self._token = uuid.uuid4().hex

    def hold(self) -> tuple[bool, bool]:
        with self._server.reachable():
            answer = self._client.eval(_HOLD, 1, self._lock_key, self._token, _LOCK_SECONDS)
        return answer > 0, answer == 2

    def load(self) -> bytes | None:
        with self._server.reachable():
            stored: bytes | None = self._client.get(self._state_key)
        return stored

    peek = load

    def commit(self, state: bytes, sends: Sequence[Send]) -> None:
        with self._server.reachable():
            pushes = [push for send in sends for push in self._pushes(send)]
            keys = [self._lock_key, self._state_key, *(key for key, _ in pushes)]
            values = [self._token, state, *(raw for _, raw in pushes)]
            try:
                is_ours = self._client.eval(_COMMIT, len(keys), *keys, *values)
            except redis.ResponseError as error:
                if "WRONGTYPE" in str(error):
                    raise SendRefused(cause_of(error)) from None
                raise
        if not is_ours:
            raise BrokerUnavailable("another beat has taken the lock")

    def close(self) -> None:
        with suppress(BrokerUnavailable), self._server.reachable():
            self._client.eval(_RELEASE, 1, self._lock_key, self._token)
