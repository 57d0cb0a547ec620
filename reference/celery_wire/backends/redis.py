"""Results in Redis: a key for each task, and a channel of the same name."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from redis.exceptions import OutOfMemoryError

from celery_wire.backends.base import Chords
from celery_wire.backends.redis_chords import RedisChords
from celery_wire.backends.waiting import poll_until_ready, wait_until_ready
from celery_wire.brokers.redis.client import Server
from celery_wire.brokers.urls import split_urls
from celery_wire.errors import BackendUnavailable
from celery_wire.protocol import results
from celery_wire.protocol.results import Record, Result
from celery_wire.settings import Settings

# KEYS are result keys. ARGV has the lifetime in seconds (0 for none), 1 if only a waiting state
# may be replaced, 1 to store even if Redis is full, and then the records.
_STORE = """
local function status_of(record)
    local status = string.match(record, '^{"status": ?"(%u+)"')
    if status then return status end
    local codec = string.sub(record, 1, 1) == '{' and cjson.decode or cmsgpack.unpack
    local readable, fields = pcall(codec, record)
    return readable and type(fields) == 'table' and fields.status
end

local waiting = {PENDING = true, RECEIVED = true, RETRY = true, REJECTED = true}

for number, key in ipairs(KEYS) do
    local stored = redis.pcall('GET', key)
    local status = type(stored) == 'string' and status_of(stored) or 'PENDING'
    if status ~= 'SUCCESS' and (ARGV[2] == '0' or waiting[status]) then
        local record = ARGV[number + 3]
        -- A full Redis lets a script go on once it has written anything.
        if ARGV[3] == '1' then redis.call('DEL', key) end
        if ARGV[1] == '0' then
            redis.call('SET', key, record)
        else
            redis.call('SET', key, record, 'EX', ARGV[1])
        end
        redis.call('PUBLISH', key, record)
    end
end
"""


class RedisBackend:
    shared = True

    def __init__(self, url: str, settings: Settings) -> None:
        self._server = Server("result backend", url, settings.broker_timeout, BackendUnavailable)
        self._store = self._server.client.register_script(_STORE)
        self._serializer = settings.result_serializer
        self._limits = settings.limits
        # If the broker is full, only storing outcomes lets its tasks be acknowledged, and go.
        self._is_broker = _address(url) == _address(settings.broker_url or "")
        self._lifetime = settings.result_expires or 0
        prefix = settings.result_key_prefix
        self._prefix = prefix + "_" if prefix and prefix[-1] not in ":_-." else prefix
        self.chords: Chords | None = RedisChords(
            self._server, self._prefix, settings, self.read_many
        )
        self.location = self._server.location

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        self._write(records, only_waiting=False)

    def store_unless_started(self, records: Sequence[Record]) -> None:
        self._write(records, only_waiting=True)

    def _write(self, records: Sequence[Record], only_waiting: bool) -> None:
        keys = [self._key(record.task_id) for record in records]
        with self._server.reachable():
            payloads = (record.payload for record in records)
            values = [self._lifetime, int(only_waiting), int(self._is_broker), *payloads]
            if self._server.is_replicated:
                self._server.execute([["EVAL", _STORE, len(keys), *keys, *values]])
            else:
                self._store(keys, values)

    def read(self, task_id: str) -> Result:
        with self._server.reachable():
            return self._parse(task_id, self._server.client.get(self._key(task_id)))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        with self._server.reachable():
            payloads = self._server.client.mget(list(map(self._key, task_ids))) if task_ids else []
        return list(map(self._parse, task_ids, payloads))

    def wait(self, task_id: str, timeout: float) -> Result:
        with self._server.reachable():
            connection: Any = self._server.pool.get_connection()
            try:
                connection.send_command("SUBSCRIBE", self._key(task_id))
                connection.read_response()
                result = self._wait_subscribed(connection, task_id, timeout)
                connection.send_command("UNSUBSCRIBE")
                while connection.read_response()[0] != b"unsubscribe":
                    pass
                return result
            except OutOfMemoryError:
                # A full Redis refuses subscriptions.
                return poll_until_ready(lambda: self.read(task_id), timeout)
            except BaseException:
                connection.disconnect()
                raise
            finally:
                self._server.pool.release(connection)

    def _wait_subscribed(self, connection: Any, task_id: str, timeout: float) -> Result:
        # Read after subscribing, or a result stored in between would be missed (RESULT-012).
        result = self.read(task_id)

        def next_published(seconds: float) -> Result:
            nonlocal result
            if not result.ready and connection.can_read(seconds):
                result = self._parse(task_id, connection.read_response()[2])
            return result

        return wait_until_ready(next_published, timeout)

    def forget(self, task_id: str) -> None:
        with self._server.reachable():
            self._server.client.delete(self._key(task_id))

    def close(self) -> None:
        self._server.close()

    def _key(self, task_id: str) -> str:
        return f"{self._prefix}celery-task-meta-{task_id}"

    def _parse(self, task_id: str, payload: bytes | None) -> Result:
        if payload is None:
            return Result(task_id)
        fields = results.load_stored(payload, self._serializer, self._limits)
        return results.read_result(task_id, fields)


def _address(url: str) -> str:
    return urlsplit(split_urls(url)[0]).netloc.rpartition("@")[2]
