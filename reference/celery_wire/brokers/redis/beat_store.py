"""Beat's state on Redis: one key, which a script compares and sets as it pushes the tasks."""

import hashlib
from collections.abc import Callable, Sequence

from celery_wire.brokers.base import Refusals, StoredBeatState
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.redis.keys import Keys
from celery_wire.protocol.routing import Send

# KEYS: the state, then version 1's state and lock. ARGV: the SHA-1 of the state that we know,
# which is not sent again.
_LOAD = """
local state = redis.call('GET', KEYS[1]) or ''
return {redis.sha1hex(state) ~= ARGV[1] and state, redis.call('GET', KEYS[2]),
    redis.call('EXISTS', KEYS[3])}
"""

# KEYS: the state, then lists. ARGV: the SHA-1 of the state that we know, the new state, then an
# envelope for each list. Redis undoes nothing after an error, so the types are checked first.
_COMMIT = """
if redis.sha1hex(redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
for number = 2, #KEYS do
    local kind = redis.call('TYPE', KEYS[number]).ok
    if kind ~= 'list' and kind ~= 'none' then
        return redis.error_reply('WRONGTYPE ' .. KEYS[number] .. ' is a ' .. kind .. ', not a list')
    end
end
for number = 2, #KEYS do redis.call('LPUSH', KEYS[number], ARGV[number + 1]) end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""

_DELETE_UNLESS_LOCKED = "if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('DEL', KEYS[1]) end"


class RedisBeatStore:
    """The BeatStore interface on Redis."""

    def __init__(
        self,
        server: Server,
        keys: Keys,
        name: str,
        pushes: Callable[[Send], list[tuple[str, bytes]]],
    ) -> None:
        self._server = server
        self._pushes = pushes
        self._key = keys.own(f"beat.entries.{name}")
        self._version_1_keys = keys.own(f"beat.state.{name}"), keys.own(f"beat.lead.{name}")
        self._state = b""

    def load(self) -> StoredBeatState:
        with self._server.reachable():
            changed, version_1, is_locked = self._server.client.eval(
                _LOAD, 3, self._key, *self._version_1_keys, self._digest()
            )
        if changed is not None:
            self._state = changed
        return StoredBeatState(self._state or None, False, version_1, bool(is_locked))

    peek = load

    def declare(self, sends: Sequence[Send]) -> None:
        """A list needs no declaration, and `commit` stores the bindings."""

    def commit(self, state: bytes, sends: Sequence[Send]) -> Refusals | None:
        with self._server.reachable(is_send=bool(sends)):
            pushes = [push for send in sends for push in self._pushes(send)]
            keys = [self._key, *(key for key, _ in pushes)]
            values = [self._digest(), state, *(raw for _, raw in pushes)]
            if not self._server.client.eval(_COMMIT, len(keys), *keys, *values):
                return None
        self._state = state
        return {}

    def delete_version_1(self) -> None:
        with self._server.reachable():
            self._server.client.eval(_DELETE_UNLESS_LOCKED, 2, *self._version_1_keys)

    def close(self) -> None:
        """It holds nothing: the connections are the broker's."""

    def _digest(self) -> str:
        return hashlib.sha1(self._state, usedforsecurity=False).hexdigest()
