"""Telling an outage of a Celery result backend from a fault of one result, and waiting it out.

Each backend has errors of its own, so none is judged by its class. After an error we store a small
record. If that fails too, the backend is at fault, and we wait for as long as it takes.
"""

import mmap
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from celery import exceptions
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend
from celery.backends.rpc import RPCBackend
from kombu.exceptions import SerializationError
from redis.exceptions import NoScriptError

from celery_wire.brokers.urls import redact
from celery_wire.errors import BackendUnavailable, DecodeError
from celery_wire.outage import Outage
from celery_wire.protocol.results import PROBE_ID
from celery_wire.protocol.text import shorten
from celery_wire.worker.pool.child.base import time_limits_paused

T = TypeVar("T")

# A backend that is nearly full can take a probe and refuse the next write. So a call counts as
# refused for good only after this many failures in a row, each followed by a probe that works.
_REFUSALS_ALLOWED = 10
_REFUSAL_PAUSE = 0.2
# These come from the value or from the code, whatever the state of the backend.
_NO_OUTAGE = (
    SerializationError,
    TypeError,
    ValueError,
    AttributeError,
    NotImplementedError,
    RecursionError,
    MemoryError,
    exceptions.SecurityError,
    exceptions.SoftTimeLimitExceeded,
    NoScriptError,  # redis-py answers it by loading the script.
)

_outage = Outage("result backend")
# When any process of this worker last found the backend out of order. They all share this memory.
_failed_at = memoryview(mmap.mmap(-1, 8)).cast("d")


def has_outage() -> bool:
    """Whether a process of this worker is waiting for the backend. Each tries once a second."""
    return bool(_failed_at[0]) and time.monotonic() - _failed_at[0] < 3


@contextmanager
def reachable(backend: Any, writes: bool) -> Iterator[None]:
    """Raises BackendUnavailable in an outage, and DecodeError for a fault of one task."""
    try:
        yield
    except Exception as error:
        if _may_pass(error) and not _works(backend, error, writes):
            raise _unavailable(backend, error) from None
        cause = describe(error)
        raise DecodeError(f"Celery's result backend cannot deal with this task: {cause}") from None


def call_until_answered(backend: Any, call: Callable[[], T], writes: bool) -> T:
    """Repeat a call for as long as an outage lasts. Any other error is raised as it is."""
    refusals = 0
    while True:
        try:
            value = call()
        except Exception as error:
            if not _may_pass(error):
                raise
            with time_limits_paused():
                if not _works(backend, error, writes):
                    refusals, _failed_at[0] = 0, time.monotonic()
                    _outage.failed(_unavailable(backend, error))
                    time.sleep(_outage.pause)
                elif (refusals := refusals + 1) < _REFUSALS_ALLOWED:
                    time.sleep(_REFUSAL_PAUSE)
                else:
                    raise
        else:
            if writes:
                _outage.ended()
            return value


def describe(error: Exception) -> str:
    """redis-py's `repr` leaves out the server's reply, and its `str` can quote a task's result."""
    text = str(error).rpartition(" of pipeline caused error: ")[2]
    return redact(shorten(f"{type(error).__name__}: {text}", 500))


def _may_pass(error: Exception) -> bool:
    if (database := sys.modules.get("django.db")) and isinstance(error, database.Error):
        # The transaction is broken, and only the code that began it can begin it again.
        return not any(each.in_atomic_block for each in database.connections.all())
    return not isinstance(error, _NO_OUTAGE)


def _works(backend: Any, error: Exception, writes: bool) -> bool:
    if isinstance(backend, DisabledBackend | RPCBackend):
        return not isinstance(error, exceptions.OperationalError)
    with suppress(Exception):
        _reconnect(backend, error)
    # The class's methods, since those of the instance would wait.
    kind = type(backend)
    try:
        if writes:
            kind.store_result(backend, PROBE_ID, None, "PROBE")
            kind.forget(backend, PROBE_ID)
        else:
            kind.get_task_meta(backend, PROBE_ID, cache=False)
    except Exception as probe_error:
        return not _may_pass(probe_error)
    return True


def _reconnect(backend: Any, error: Exception) -> None:
    """After a failover, an open connection stays with the old primary."""
    if invalidate := getattr(backend, "on_backend_retryable_error", None):  # Since Celery 5.6.
        invalidate(error)
    if isinstance(backend, RedisBackend):
        backend.client.connection_pool.disconnect(inuse_connections=False)
    # Django keeps a broken connection. The backend may have wrapped the error in one of its own.
    if database := sys.modules.get("django.db"):
        for connection in database.connections.all():
            is_suspect = connection.errors_occurred or isinstance(error, database.Error)
            if is_suspect and not connection.in_atomic_block:
                connection.close()


def _unavailable(backend: Any, error: Exception) -> BackendUnavailable:
    location = redact(str(backend.app.conf.result_backend))
    return BackendUnavailable(f"cannot use the result backend at {location}: {describe(error)}")
