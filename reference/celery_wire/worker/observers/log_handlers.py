"""Keeping the app's log handlers, which may send mail or HTTP, from blocking the main process."""

import logging
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from logging.handlers import QueueHandler
from typing import Any

from celery_wire.worker.observers.log_stream import StderrHandler

# A thread that wrote to a stream could hold its lock at a fork. The other two never wait.
_CALLED_DIRECTLY = (logging.StreamHandler, logging.NullHandler, QueueHandler)
_MOST_WAITING = 10_000
_SECONDS_TO_FINISH = 10


@contextmanager
def handlers_in_thread() -> Iterator[None]:
    caller = _Caller()
    try:
        with _diverted(_handlers(but=_CALLED_DIRECTLY), caller.take):
            yield
    finally:
        caller.finish()


class LogForwarding:
    """Has the app's process call the handlers, as their queues and threads work only there.

    It is made before the main process is forked. That still writes to streams and files itself.
    """

    def __init__(self) -> None:
        self._forwarded = _handlers(but=(logging.StreamHandler, logging.NullHandler))
        self._of_stderr = [each for each in _handlers() if isinstance(each, StderrHandler)]

    @contextmanager
    def sending(self, send: Callable[[object], None]) -> Iterator[None]:
        """In the main process."""
        main = os.getpid(), threading.get_ident()

        def take(handler: logging.Handler, record: logging.LogRecord) -> bool:
            if (os.getpid(), threading.get_ident()) != main:
                return True
            send((self._forwarded.index(handler), _portable(record)))
            return False

        for handler in self._of_stderr:
            handler.pid = os.getpid()
        try:
            with _diverted(self._forwarded, take):
                yield
        finally:
            for handler in self._of_stderr:
                handler.close()

    def begin_receiving(self) -> None:
        for handler in self._of_stderr:
            handler.pid = 0

    def receive(self, sent: tuple[int, dict[str, Any]]) -> None:
        handler, record = self._forwarded[sent[0]], logging.makeLogRecord(sent[1])
        try:
            handler.handle(record)
        except Exception:
            handler.handleError(record)


def _portable(record: logging.LogRecord) -> dict[str, Any]:
    """The record's fields, with its arguments and its exception as text."""
    fields = vars(record) | {"msg": str(record.msg), "args": None, "exc_info": None}
    with suppress(Exception):
        fields["msg"] = record.getMessage()
    if record.exc_info:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    try:
        pickle.dumps(fields)
    except Exception:
        return {
            k: v if isinstance(v, str | int | float | None) else repr(v) for k, v in fields.items()
        }
    return fields


def _handlers(but: tuple[type, ...] = ()) -> list[logging.Handler]:
    named = logging.root.manager.loggerDict.values()
    loggers = logging.root, *(each for each in named if isinstance(each, logging.Logger))
    return list({h for each in loggers for h in each.handlers if not isinstance(h, but)})


@contextmanager
def _diverted(
    handlers: Iterable[logging.Handler], take: Callable[[logging.Handler, logging.LogRecord], bool]
) -> Iterator[None]:
    filters = {handler: partial(take, handler) for handler in handlers}
    for handler, each in filters.items():
        handler.filters.insert(0, each)
    try:
        yield
    finally:
        for handler, each in filters.items():
            handler.removeFilter(each)


class _Caller:
    """Calls handlers in order, in a thread that lasts only while records are waiting."""

    def __init__(self) -> None:
        self._main = os.getpid(), threading.get_ident()
        self._waiting: deque[tuple[logging.Handler, logging.LogRecord]] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def take(self, handler: logging.Handler, record: logging.LogRecord) -> bool:
        """As a filter, it lets through what any other thread or process logs."""
        if (os.getpid(), threading.get_ident()) != self._main:
            return True
        with self._lock:
            if len(self._waiting) < _MOST_WAITING:
                self._waiting.append((handler, record))
            if not self._thread:
                self._thread = threading.Thread(target=self._call, daemon=True)
                self._thread.start()
        return False

    def finish(self) -> None:
        if thread := self._thread:
            thread.join(_SECONDS_TO_FINISH)

    def _call(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return
                handler, record = self._waiting.popleft()
            try:
                handler.handle(record)
            except Exception:
                handler.handleError(record)
