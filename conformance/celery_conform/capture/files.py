"""Reads the messages in a file of JSON values, one after another."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from celery_conform.capture.model import CaptureError
from celery_conform.capture.parsing import is_envelope

FILE_LIMIT = 64 * 2**20
_VALUE_START = re.compile(r"\S")


def read_messages(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Each message with its place: a line, and a position if it is in an array."""
    data = file.read(FILE_LIMIT + 1)
    if len(data) > FILE_LIMIT:
        raise CaptureError(f"it is larger than the limit of {FILE_LIMIT // 2**20} MiB")
    found = False
    try:
        for line, value in _values(data.decode(json.detect_encoding(data))):
            for place, message in _messages(value, str(line)):
                found = True
                yield place, message
    except UnicodeError as error:
        raise CaptureError(f"it is not text in UTF-8 or UTF-16: {error}") from None
    except ValueError as error:
        raise CaptureError(f"it is not JSON: {error}") from None
    except RecursionError:
        raise CaptureError("its JSON is nested too deeply") from None
    if not found:
        raise CaptureError("it holds no message")


def _values(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while following := _VALUE_START.search(text, end):
        line += text.count("\n", start, following.start())
        start = following.start()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _messages(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    match value:
        case str() if value.startswith(("{", "[")):  # As `redis-cli --json` quotes a value.
            yield from _messages(json.loads(value), place)
        case [envelope, str(), str()] if is_envelope(envelope):  # A claim in `unacked`.
            yield place, envelope
        case [list(), *_]:  # The body of a task.
            yield place, value
        case list():
            for index, item in enumerate(value):
                yield from _messages(item, f"{place}[{index}]")
        case _:
            yield place, value
