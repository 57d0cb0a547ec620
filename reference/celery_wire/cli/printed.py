"""Turning what tasks print into log records, so that every line of a JSON log is JSON."""

import io
import logging
import sys
from contextvars import ContextVar
from typing import TextIO

# A line that has no end, such as a progress bar, is logged once it has this many characters.
_LONGEST_LINE = 2**16


class _LoggedStream(io.TextIOBase):
    """Each thread and coroutine has its own unfinished line. Bytes go to the real stream."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self.buffer = stream.buffer
        self._stream = stream
        self._logger = logging.getLogger(f"celery_wire.{name}")
        self._logger.setLevel(logging.INFO)  # As without JSON, it is shown at any level.
        self._line = ContextVar(name, default="")
        self._is_logging = ContextVar(f"{name} is logging", default=False)

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def fileno(self) -> int:
        return self._stream.fileno()

    def writable(self) -> bool:
        return True

    def write(self, text: str, /) -> int:
        if self._is_logging.get():  # A handler of the app's prints its records.
            return self._stream.write(text)
        lines, _, rest = (self._line.get() + text).rpartition("\n")
        self._line.set(rest)
        self._log(lines)
        if len(rest) > _LONGEST_LINE:
            self.flush()
        return len(text)

    def flush(self) -> None:
        if not self._is_logging.get():
            rest = self._line.get()
            self._line.set("")
            self._log(rest)
        self._stream.flush()

    def _log(self, text: str) -> None:
        if text.strip():
            token = self._is_logging.set(True)
            try:
                self._logger.info("%s", text)
            finally:
                self._is_logging.reset(token)


def log_what_is_printed() -> None:
    sys.stdout = _LoggedStream(sys.stdout, "stdout")
    sys.stderr = _LoggedStream(sys.stderr, "stderr")
