"""Standard error for the log, such that a reader who stalls does not stop the worker."""

import logging
import os
import select
import sys
from contextlib import suppress
from typing import Any, TextIO

# Bytes of the log that are kept for a reader who has stalled. Later lines are dropped.
_MOST_UNWRITTEN = 2**23


class StderrHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """In the main process's event loop it never waits. Anywhere else it is a plain handler."""

    def __init__(self, stream: TextIO | None = None) -> None:
        super().__init__(stream)
        # That of the main process.
        self.pid = os.getpid()
        self._unwritten = bytearray()
        self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        if not (event_loop := self._event_loop()):
            return super().emit(record)
        try:
            if len(self._unwritten) > _MOST_UNWRITTEN:
                self._dropped += 1
            else:
                line = self.format(record) + self.terminator
                self._unwritten += line.encode(self.stream.encoding, "backslashreplace")
            if not self._write(timeout=0):
                event_loop.add_writer(self.stream.fileno(), self._on_writable, event_loop)
        except Exception:
            self.handleError(record)
        return None

    def close(self) -> None:
        if os.getpid() == self.pid:
            self._write(timeout=1)
        super().close()

    def _event_loop(self) -> Any:
        # Importing asyncio here would be too early for gevent.
        asyncio = sys.modules.get("asyncio")
        return asyncio and os.getpid() == self.pid and asyncio._get_running_loop()

    def _on_writable(self, event_loop: Any) -> None:
        if self._write(timeout=0):
            event_loop.remove_writer(self.stream.fileno())
            if dropped := self._dropped:
                self._dropped = 0
                logging.getLogger(__name__).error("%d log records were not read in time", dropped)

    def _write(self, timeout: float) -> bool:
        """Returns whether nothing is left. The children share the descriptor, so it must block."""
        with suppress(OSError):
            while self._unwritten:
                if not select.select([], [self.stream], [], timeout)[1]:
                    return False
                # A pipe that is ready takes this much at once.
                written = os.write(self.stream.fileno(), self._unwritten[: select.PIPE_BUF])
                del self._unwritten[:written]
        self._unwritten.clear()
        return True
