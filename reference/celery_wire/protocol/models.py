"""Dataclasses, msgspec structs, Pydantic models and enums, as plain data for any language."""

import dataclasses
import enum
from collections import deque
from typing import Any

import msgspec

# What Pydantic writes in place of a SecretStr.
_MASK = "**********"


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, msgspec.Struct | enum.Enum)
        or is_pydantic_model(kind)
    )


def is_pydantic_model(kind: object) -> bool:
    """Told without importing Pydantic, which an app need not have."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_serializer__")


def as_plain_data(model: Any) -> Any:
    """Raises TypeError for anything else."""
    if is_pydantic_model(type(model)):
        return _of_pydantic(model)
    if not is_model(type(model)):
        raise TypeError(f"an object of type {type(model).__name__} cannot be serialized")
    return msgspec.to_builtins(model, enc_hook=as_plain_data)


def _of_pydantic(model: Any) -> Any:
    """By the fields' names, since an alias for writing need not be one for reading."""
    serializer = model.__pydantic_serializer__
    data = serializer.to_python(model, mode="json", by_alias=False, round_trip=True)
    if _MASK in repr(data) and _has_secret(serializer.to_python(model, round_trip=True)):
        raise TypeError(f"{type(model).__name__} has a secret, which would arrive as {_MASK}")
    return data


def _has_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_secret, value.items()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return any(map(_has_secret, value))
    return hasattr(value, "get_secret_value")
