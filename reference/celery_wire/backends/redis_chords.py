"""Chords and saved groups in Redis, on the keys that Celery's workers use too."""

import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from celery_wire.backends.base import Joined
from celery_wire.brokers.redis.client import Server
from celery_wire.errors import DecodeError
from celery_wire.protocol import encoding, results
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.results import Result
from celery_wire.protocol.workflows import chords
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize, Saved
from celery_wire.settings import Settings

# A chord's keys are deleted when it ends. This only clears away those of purged chords.
_ABANDONED_AFTER = 30 * 86400
# The times that Celery gives a claim, and the mark of a finished chord.
_CLAIM_SECONDS = 10
_DONE_SECONDS = 300
# The parts, the members counted, the size, a correction to it, and the claim.
_SUFFIXES = (".j", ".d", ".s", ".t", ".c")

# ARGV: the member's name, its score and its part; the keys' seconds; a token and its seconds.
_JOIN = """
local parts, counted, size, correction, claim = unpack(KEYS)
if redis.call('GET', claim) == 'done' then return 'waiting' end
if redis.call('SISMEMBER', counted, ARGV[1]) == 0 then
    redis.call('ZADD', parts, ARGV[2], ARGV[3])
    redis.call('SADD', counted, ARGV[1])
end
local seconds = math.max(redis.call('TTL', size), ARGV[4])
for number = 1, 4 do redis.call('EXPIRE', KEYS[number], string.format('%d', seconds)) end
local expected = redis.call('GET', size)
if not expected or redis.call('ZCARD', parts) < expected + (redis.call('GET', correction) or 0) then
    return 'waiting'
end
return redis.call('SET', claim, ARGV[5], 'NX', 'EX', ARGV[6]) and 'claimed' or 'contested'
"""

_CLOSE = """
redis.call('UNLINK', unpack(KEYS, 1, 4))
redis.call('SET', KEYS[5], 'done', 'EX', ARGV[1])
"""


class RedisChords:
    def __init__(
        self,
        server: Server,
        prefix: str,
        settings: Settings,
        read_many: Callable[[Sequence[str]], list[Result]],
    ) -> None:
        self._server = server
        self._prefix = f"{prefix}celery-taskset-meta-"
        self._settings = settings
        self._read_many = read_many
        self._join = server.client.register_script(_JOIN)

    def open(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        pipeline = self._server.client.pipeline(transaction=False)
        for chord in sizes:
            key = self._prefix + chord.group_id
            pipeline.set(f"{key}.s", chord.size, ex=_ABANDONED_AFTER + math.ceil(chord.delay))
            if anew:
                pipeline.delete(f"{key}.c")
        with self._server.reachable():
            pipeline.execute()

    def join(self, part: ChordPart) -> ChordClaim | Joined:
        keys, token = self._keys(part.group_id), uuid.uuid4().hex
        score = "+inf" if part.index is None else part.index
        member = f"{part.task_id}:{score}"
        with self._server.reachable():
            values = [member, score, part.payload, _ABANDONED_AFTER, token, _CLAIM_SECONDS]
            verdict = self._join(keys, values)
            if verdict != b"claimed":
                return Joined.WAITING if verdict == b"waiting" else Joined.CONTESTED
            payloads = self._server.client.zrange(keys[0], 0, -1)
        try:
            parts = self._nested(part.group_id) or [
                chords.read_part(self._load(payload)) for payload in payloads
            ]
        except DecodeError as error:
            parts = [Result(part.group_id, results.FAILURE, write_exception(error))]
        return ChordClaim(part.group_id, parts)

    def close(self, group_id: str) -> None:
        with self._server.reachable():
            self._server.client.eval(_CLOSE, len(_SUFFIXES), *self._keys(group_id), _DONE_SECONDS)

    def save_group(self, group: Saved) -> None:
        fields = {"result": chords.write_saved(group)}
        payload = encoding.dumps(fields, self._settings.result_serializer)
        with self._server.reachable():
            self._server.client.set(self._prefix + group.id, payload, self._settings.result_expires)

    def restore_group(self, group_id: str) -> Saved | None:
        with self._server.reachable():
            payload = self._server.client.get(self._prefix + group_id)
        if payload is None:
            return None
        fields = self._load(payload)
        return chords.read_saved(fields.get("result") if isinstance(fields, dict) else fields)

    def forget_group(self, group_id: str) -> None:
        with self._server.reachable():
            self._server.client.delete(self._prefix + group_id)

    def _nested(self, group_id: str) -> list[Any]:
        """Celery counts a header's inner groups member by member, and saves their shape."""

        def read(group: Saved) -> list[Any]:
            members = group.members or []
            plain = iter(self._read_many([m.id for m in members if m.members is None]))
            return [next(plain) if member.members is None else read(member) for member in members]

        saved = self.restore_group(group_id)
        is_nested = saved and any(member.members is not None for member in saved.members or ())
        return read(saved) if saved and is_nested else []

    def _keys(self, group_id: str) -> list[str]:
        return [f"{self._prefix}{group_id}{suffix}" for suffix in _SUFFIXES]

    def _load(self, payload: bytes) -> Any:
        return results.load_stored(payload, self._settings.result_serializer, self._settings.limits)
