"""Keeping the app's log handlers, which may send mail or HTTP, from blocking the main process."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from logging.handlers import QueueHandler

# A thread that wrote to a stream could hold its lock at a fork. The other two never wait.
_CALLED_DIRECTLY = (logging.StreamHandler, logging.NullHandler, QueueHandler)
_MOST_WAITING = 10_000
_SECONDS_TO_FINISH = 10


@contextmanager
def handlers_in_thread() -> Iterator[None]:
    named = logging.root.manager.loggerDict.values()
    loggers = logging.root, *(each for each in named if isinstance(each, logging.Logger))
    handlers = {h for each in loggers for h in each.handlers if not isinstance(h, _CALLED_DIRECTLY)}
    caller = _Caller()
    filters = {handler: partial(caller.take, handler) for handler in handlers}
    for handler, take in filters.items():
        handler.filters.insert(0, take)
    try:
        yield
    finally:
        for handler, take in filters.items():
            handler.removeFilter(take)
        caller.finish()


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
