"""Whichever result backend a Celery app has, as our commands need it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from kombu.exceptions import OperationalError

from celery_wire.backends.base import Chords
from celery_wire.backends.waiting import poll_until_ready
from celery_wire.brokers.urls import redact
from celery_wire.errors import BackendUnavailable, DecodeError
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.results import Record, Result


class CeleryBackend:
    """The Backend interface, for the commands that read and forget results."""

    # Celery's backend keeps the chords.
    chords: Chords | None = None

    def __init__(self, celery: Any) -> None:
        self._celery = celery
        self.location = redact(str(celery.conf.result_backend))
        self.shared = not isinstance(celery.backend, RPCBackend)

    def reply_to(self) -> None:
        return None

    def store(self, records: Sequence[Record]) -> None:
        assert not records, "the outcomes of a Celery app's tasks are stored by Celery"

    def read(self, task_id: str) -> Result:
        with reachable(self._celery):
            meta = self._celery.backend.get_task_meta(task_id, cache=False)
        value = meta.get("result")
        value = write_exception(value) if isinstance(value, BaseException) else value
        return Result(task_id, meta["status"], value, meta.get("traceback"))

    def read_many(self, task_ids: Sequence[str]) -> list[Result]:
        return list(map(self.read, task_ids))

    def wait(self, task_id: str, timeout: float) -> Result:
        return poll_until_ready(lambda: self.read(task_id), timeout)

    def forget(self, task_id: str) -> None:
        with reachable(self._celery):
            self._celery.backend.forget(task_id)

    def close(self) -> None:
        """Celery's backends have nothing to close."""


@contextmanager
def reachable(celery: Any) -> Iterator[None]:
    """Tells an outage, which is waited out, from a fault of one message, which must not be."""
    try:
        yield
    except Exception as error:  # Each backend has errors of its own.
        cause = redact(repr(error))
        if isinstance(error, OperationalError) or not _answers(celery.backend):
            location = redact(str(celery.conf.result_backend))
            message = f"cannot use the result backend at {location}: {cause}"
            raise BackendUnavailable(message) from None
        raise DecodeError(f"Celery's result backend cannot deal with this task: {cause}") from None


def _answers(backend: Any) -> bool:
    try:
        if not isinstance(backend, DisabledBackend):
            backend.get_task_meta("celery-wire.probe", cache=False)
    except Exception:
        return False
    return True
