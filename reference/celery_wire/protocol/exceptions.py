"""Exceptions inside results: {exc_type, exc_message, exc_module}."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, WrapperDescriptorType
from typing import Any, TypeVar

from celery_wire import errors
from celery_wire.errors import EncodeError, RemoteError, SharedError
from celery_wire.protocol import encoding
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.python_types import find_imported, type_notes, with_types
from celery_wire.protocol.text import brief, shorten, shorten_middle
from celery_wire.protocol.validation_errors import (
    is_validation_error,
    rebuild_validation_error,
    validation_attributes,
)

T = TypeVar("T")

# Keys of our own, which other readers ignore.
_ATTRIBUTES = "exc_attributes"
_TYPES = "exc_python_types"
# These are kept outside an exception's `__dict__`, and not all of them are in its `args`.
_BUILT_IN_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    ImportError: ("name", "path"),
}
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
    arguments = [each if _is_writable(each, serializer) else brief(each) for each in error.args]
    arguments = arguments or _text_of_extension(error)
    record: dict[str, Any] = {"exc_type": name, "exc_message": arguments, "exc_module": module}
    if kind.__module__ != errors.__name__:
        attributes = _attributes(error, serializer).items()
        written = {k: v for k, v in attributes if _is_writable(v, serializer)}
        # Calling a class that has a constructor with its `args` may give another exception.
        if written or isinstance(kind.__init__, FunctionType):
            record[_ATTRIBUTES] = written
    if notes := list(type_notes(record)):
        record[_TYPES] = notes
    return record


def _text_of_extension(error: BaseException) -> list[Any]:
    """A compiled class, such as Pydantic's ValidationError, can have a message but no `args`."""
    is_compiled = isinstance(vars(type(error)).get("__str__"), WrapperDescriptorType)
    return [str(error)] if is_compiled and type(error).__module__ != "builtins" else []


def _attributes(error: BaseException, serializer: str) -> dict[str, Any]:
    attributes = dict(vars(error))
    for kind in (each for each in type(error).__mro__ if "__slots__" in vars(each)):
        for name, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # It has not been set.
                    attributes[name] = slot.__get__(error)
    for base, names in _BUILT_IN_FIELDS.items():
        for name in names if isinstance(error, base) else ():
            if (value := vars(base)[name].__get__(error)) is not None:
                attributes[name] = str(value) if isinstance(value, PurePath) else value
    if isinstance(error, ExceptionGroup):
        attributes["message"] = error.message
        attributes["exceptions"] = [write_exception(each, serializer) for each in error.exceptions]
    if is_validation_error(type(error)):
        attributes |= validation_attributes(error)
    return {name: value for name, value in attributes.items() if not name.startswith("__")}


def _is_writable(value: Any, serializer: str) -> bool:
    try:
        # Readers refuse a record that is nested too deeply, and would lose the whole failure.
        encoding.loads(encoding.dumps(value, serializer), serializer, Limits(depth=50))
    except (EncodeError, errors.DecodeError):
        return False
    return True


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
    if _TYPES in record:
        record = {key: value for key, value in record.items() if key != _TYPES}
        return write_failure(write, record, traceback, limits)
    record = record | {_ATTRIBUTES: {}} if _ATTRIBUTES in record else record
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
    name, module = record["exc_type"], record.get("exc_module")
    record = with_types(record, record[_TYPES]) if _TYPES in record else record
    message = record.get("exc_message")
    module = module if isinstance(module, str) else None
    args = message if isinstance(message, list) else [] if message is None else [message]
    if kind := _imported_class(module or "builtins", name):
        with suppress(Exception):  # Its constructor may take something other than its `args`.
            if is_validation_error(kind):
                return rebuild_validation_error(kind, args, record.get(_ATTRIBUTES))
            if isinstance(attributes := record.get(_ATTRIBUTES), dict):
                return _restored(kind, args, attributes)
            return kind(*args)
    return RemoteError(*args, exc_type=name, exc_module=module)


def _restored(kind: type[Exception], args: list[Any], attributes: dict[Any, Any]) -> Exception:
    """The constructor is tried first, since it gives defaults to what could not be written."""
    error: Exception
    if issubclass(kind, ExceptionGroup):
        attributes = dict(attributes)
        members = [read_exception(each) for each in attributes.pop("exceptions")]
        args = [attributes.pop("message"), members]
        error = ExceptionGroup.__new__(kind, *args)
    else:
        try:
            error = kind(*args)
        except Exception:
            error = _without_constructor(kind)
    vars(BaseException)["args"].__set__(error, tuple(args))
    for name, value in attributes.items():
        # Only data is set. No setter of the class runs, and no method is hidden.
        declared = inspect.getattr_static(kind, name, None)
        if isinstance(declared, MemberDescriptorType) and not name.startswith("__"):
            declared.__set__(error, value)
        elif not (name.startswith("__") or callable(declared)):
            vars(error)[name] = value
    return error


def _without_constructor(kind: type[Exception]) -> Exception:
    """Its own `__new__` can need arguments too."""
    compiled = (each for each in kind.__mro__ if not isinstance(each.__new__, FunctionType))
    base: Any = next(each for each in compiled if issubclass(each, BaseException))
    return base.__new__(kind)  # type: ignore[no-any-return]


def _imported_class(module: str, name: str) -> type[Exception] | None:
    ours = vars(errors).get(name) if module in _CELERY_MODULES else None
    if isinstance(ours, type) and issubclass(ours, SharedError):
        return ours
    found = find_imported(module, name)
    # SystemExit and KeyboardInterrupt would end the reader, so they are not rebuilt.
    if issubclass(type(found), type) and issubclass(found, Exception):  # type: ignore[arg-type]
        return found  # type: ignore[return-value]
    return None
