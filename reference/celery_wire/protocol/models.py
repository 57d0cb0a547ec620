"""Dataclasses, msgspec structs, Pydantic models and enums, as plain data for any language."""

import dataclasses
import enum
from typing import Any

import msgspec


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
        return model.__pydantic_serializer__.to_python(model, mode="json", by_alias=True)
    if not is_model(type(model)):
        raise TypeError(f"an object of type {type(model).__name__} cannot be serialized")
    return msgspec.to_builtins(model, enc_hook=as_plain_data)
