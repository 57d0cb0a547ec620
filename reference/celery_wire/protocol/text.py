"""Shortens and escapes untrusted values for logs, events and terminals."""

import reprlib
from typing import Any
from uuid import UUID

REPR_LIMIT = 1024


_WRITER = reprlib.Repr()
_WRITER.maxstring = _WRITER.maxother = _WRITER.maxlong = REPR_LIMIT
_WRITER.maxlist = _WRITER.maxtuple = _WRITER.maxdict = _WRITER.maxset = 32
_WRITER.maxlevel = 3


def brief(value: Any, limit: int = REPR_LIMIT) -> str:
    """A repr that costs little however large the value is."""
    if value is None:
        return "None"
    try:
        return shorten(_WRITER.repr(value), limit)
    except ValueError:  # Python refuses to print integers of thousands of digits.
        return f"<{type(value).__name__}>"


def shorten(text: str, limit: int = REPR_LIMIT) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shorten_middle(text: str, limit: int) -> str:
    """For a traceback, whose start and end say the most."""
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:half]}...{text[-half:]}"


def printable(text: str) -> str:
    """Escape control characters, which a terminal would execute."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def id_as_text(value: Any) -> Any:
    """Celery's producer sends an id as its caller gave it, which can be a UUID or an integer."""
    return str(value) if type(value) in (UUID, int) else value
