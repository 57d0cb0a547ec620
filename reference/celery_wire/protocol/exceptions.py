"""Exceptions inside results: {exc_type, exc_message, exc_module}."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, TypeVar

from celery_wire import errors
from celery_wire.errors import EncodeError, RemoteError, SharedError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.text import brief, shorten, shorten_middle

T = TypeVar("T")

_CELERY_MODULES = ("celery.exceptions", "billiard.exceptions", "kombu.exceptions")
# What is kept of a failure that is over a limit: this many arguments, and of each of them and of
# the traceback the first of these numbers of characters that fits.
_ARGUMENTS_KEPT = 8
_LENGTHS = (2**14, 2**10, 2**6)


def write_exception(error: BaseException, serializer: str = "json") -> dict[str, Any]:
    """The exception object of a result (RESULT-004, RESULT-006)."""
    kind = type(error)
    name: str = kind.__qualname__
    module: str | None = kind.__module__
    if isinstance(error, RemoteError):
        name, module = error.exc_type, error.exc_module
    elif isinstance(error, SharedError) and module == errors.__name__:
        module = error.celery_module
    return {
        "exc_type": name,
        "exc_message": [_writable(argument, serializer) for argument in error.args],
        "exc_module": module,
    }


def _writable(value: Any, serializer: str) -> Any:
    """The value, or its repr if a reader could not decode it."""
    try:
        # Readers refuse a record that is nested too deeply, and would lose the whole failure.
        encoding.loads(encoding.dumps(value, serializer), serializer, Limits(depth=50))
    except (EncodeError, errors.DecodeError):
        return brief(value)
    return value


def write_failure(
    write: Callable[[Any, str | None, Limits | None], T],
    record: dict[str, Any],
    traceback: str | None,
    limits: Limits,
) -> T:
    """Call `write` with an exception object and a traceback, cut to fit the limits (SAFE-028).

    The exception keeps its class, so that callers can still catch it.
    """
    with suppress(EncodeError):
        return write(record, traceback, limits)
    for length in _LENGTHS:
        arguments = [
            shorten(each, length) if isinstance(each, str) else brief(each, length)
            for each in record["exc_message"][:_ARGUMENTS_KEPT]
        ]
        with suppress(EncodeError):
            cut = traceback and shorten_middle(traceback, length)
            return write(record | {"exc_message": arguments}, cut, limits)
    # A record that its caller cannot read still ends the wait, with a DecodeError.
    return write(record | {"exc_message": []}, None, None)


def read_exception(record: Any) -> Exception:
    """Rebuild an exception, as a RemoteError if its class is not imported (RESULT-015).

    This imports nothing, and calls nothing but an exception class (RESULT-019).
    """
    if not isinstance(record, dict) or not isinstance(record.get("exc_type"), str):
        return RemoteError(record, exc_type="Exception")
    name, module, message = record["exc_type"], record.get("exc_module"), record.get("exc_message")
    module = module if isinstance(module, str) else None
    args = message if isinstance(message, list) else [] if message is None else [message]
    if kind := _imported_class(module or "builtins", name):
        try:
            return kind(*args)
        except Exception:
            # Its constructor takes something other than its `args`.
            pass
    return RemoteError(*args, exc_type=name, exc_module=module)


def _imported_class(module: str, name: str) -> type[Exception] | None:
    ours = vars(errors).get(name) if module in _CELERY_MODULES else None
    if isinstance(ours, type) and issubclass(ours, SharedError):
        return ours
    found: object = sys.modules.get(module)
    for part in name.split("."):
        # Any attribute access, even by isinstance, can run the code of a lazy module or a proxy.
        if not issubclass(type(found), ModuleType | type):
            return None
        found = object.__getattribute__(found, "__dict__").get(part)
    # SystemExit and KeyboardInterrupt would end the reader, so they are not rebuilt.
    if issubclass(type(found), type) and issubclass(found, Exception):  # type: ignore[arg-type]
        return found  # type: ignore[return-value]
    return None
