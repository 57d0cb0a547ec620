"""Results in Redis: a key for each task, and a channel of the same name."""

from collections.abc import Callable, Sequence
from typing import Any

import redis

from celery_wire.backends.base import Chords, Notices
from celery_wire.backends.redis.layout import Layout, ScriptCall
from celery_wire.backends.waiting import poll_until_ready, wait_until_ready
from celery_wire.brokers.redis.client import Server
from celery_wire.errors import BackendUnavailable, EncodeError
from celery_wire.protocol import encoding, results
from celery_wire.protocol.results import Record, Result
from celery_wire.protocol.workflows import chords
from celery_wire.protocol.workflows.chords import ChordSize, Saved
from celery_wire.settings import Settings


class RedisBackend:
    """The Backend and Chords interfaces on Redis."""

    shared = True

    def __init__(self, url: str, settings: Settings) -> None:
        self._server = Server("result backend", url, settings.broker_timeout, BackendUnavailable)
        self._layout = Layout(url, settings)
        self._key = self._layout.result_key
        self._url, self._settings = url, settings
        self.chords: Chords | None = self
        self.location = self._server.location

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        self._write(self._layout.store(records))

    def open(self, sizes: Sequence[ChordSize], anew: bool) -> None:
        self._write(self._layout.open_chords(sizes, anew, by_worker=False))

    def add_member(self, group_id: str, count: int) -> None:
        """The next member to join gives the key its lifetime."""
        with self._server.reachable():
            self._server.execute([["INCRBY", self._layout.group_key(group_id) + ".t", count]])

    def save_group(self, group: Saved) -> None:
        fields = {"result": chords.write_saved(group)}
        try:
            payload = encoding.dumps(
                fields, self._settings.result_serializer, self._settings.limits
            )
        except EncodeError as error:
            raise EncodeError(f"the group {error}") from None
        key = self._layout.group_key(group.id)
        with self._server.reachable():
            self._server.client.set(key, payload, self._settings.result_expires)

    def restore_group(self, group_id: str) -> Saved | None:
        with self._server.reachable():
            payload = self._server.client.get(self._layout.group_key(group_id))
        return None if payload is None else chords.read_saved_group(self._load(payload))

    def forget_group(self, group_id: str) -> None:
        with self._server.reachable():
            self._server.client.delete(self._layout.group_key(group_id))

    def read(self, task_id: str) -> Result:
        with self._server.reachable():
            return self._parse(task_id, self._server.client.get(self._key(task_id)))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        with self._server.reachable():
            payloads = self._server.client.mget(list(map(self._key, task_ids))) if task_ids else []
        return list(map(self._parse, task_ids, payloads))

    def wait(self, task_id: str, timeout: float) -> Result:
        with self._server.reachable():
            connection: Any = self._server.take_connection()
            try:
                connection.send_command("SUBSCRIBE", self._key(task_id))
                try:
                    connection.read_response()
                except redis.ResponseError:  # Redis is full, or the user is allowed no channel.
                    return poll_until_ready(lambda: self.read(task_id), timeout)
                result = self._wait_subscribed(connection, task_id, timeout)
                connection.send_command("UNSUBSCRIBE", check_health=False)
                while connection.read_response()[0] != b"unsubscribe":
                    pass
                return result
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

    def notices(self, on_change: Callable[[str], None]) -> Notices:
        from celery_wire.backends.redis.notices import RedisNotices

        return RedisNotices(self._url, self._settings.broker_timeout, self._key, on_change)

    def forget(self, task_id: str) -> None:
        with self._server.reachable():
            self._server.client.delete(self._key(task_id))

    def close(self) -> None:
        self._server.close()

    def _write(self, call: ScriptCall) -> None:
        script, keys, values = call
        with self._server.reachable():
            self._server.execute([["EVAL", script.text, len(keys), *keys, *values]])

    def _parse(self, task_id: str, payload: bytes | None) -> Result:
        return (
            Result(task_id)
            if payload is None
            else results.read_result(task_id, self._load(payload))
        )

    def _load(self, payload: bytes) -> Any:
        return results.load_stored(payload, self._settings.result_serializer, self._settings.limits)
