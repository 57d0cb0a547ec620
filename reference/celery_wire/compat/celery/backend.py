"""Whichever result backend a Celery app has, as our commands need it."""

from collections.abc import Sequence
from typing import Any

from celery.backends.rpc import RPCBackend

from celery_wire.backends.base import Chords
from celery_wire.backends.waiting import poll_until_ready
from celery_wire.brokers.urls import redact
from celery_wire.compat.celery.backend_outages import reachable
from celery_wire.errors import ConfigurationError
from celery_wire.protocol.encoding import SERIALIZER_NAMES
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.results import Record, Result


class CeleryBackend:
    """The Backend interface, for the commands that read and forget results."""

    # Celery's backend keeps the chords.
    chords: Chords | None = None

    def __init__(self, celery: Any) -> None:
        self._celery = celery
        self.location = redact(str(celery.backend.as_uri()))
        self.shared = not isinstance(celery.backend, RPCBackend)

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        assert not records, "the outcomes of a Celery app's tasks are stored by Celery"

    def read(self, task_id: str) -> Result:
        if not set(self._celery.backend.accept) <= SERIALIZER_NAMES.keys():
            raise ConfigurationError(
                "this app accepts results that are neither json nor msgpack, which our commands "
                "never decode: read them with `celery result`"
            )
        with reachable(self._celery.backend, writes=False):
            meta = self._celery.backend.get_task_meta(task_id, cache=False)
        value = meta.get("result")
        value = write_exception(value) if isinstance(value, BaseException) else value
        return Result(task_id, meta["status"], value, meta.get("traceback"))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        return list(map(self.read, task_ids))

    def wait(self, task_id: str, timeout: float) -> Result:
        return poll_until_ready(lambda: self.read(task_id), timeout)

    def notices(self, on_change: object) -> None:
        return None

    def forget(self, task_id: str) -> None:
        with reachable(self._celery.backend, writes=True):
            self._celery.backend.forget(task_id)

    def close(self) -> None:
        """Celery's backends have nothing to close."""
