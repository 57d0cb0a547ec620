"""Dataclasses, msgspec structs, Pydantic models and enums, as plain data for any language."""

import dataclasses
import enum
import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import msgspec

from celery_wire.protocol.text import brief

# What Pydantic writes in place of a SecretStr or a SecretBytes. Any other secret becomes its str.
_MASK = "**********"
_SCALARS = {str, int, float, bool, type(None)}
# In a dict's repr, the end of a key that Pydantic may have made from a number, a boolean or None.
_CONVERTED_KEY = re.compile(r"(?:\d|true|false|None)': ")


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
    if _CONVERTED_KEY.search(repr(data)):
        refuse_equal_keys(serializer.to_json(model, by_alias=False, round_trip=True))
    if _has_mask(model, data):
        raise TypeError(f"{type(model).__name__} has a secret, and only its mask would arrive")
    return data


def refuse_equal_keys(written: bytes) -> None:
    """Raises ValueError if an object in this JSON has a key twice."""
    json.loads(written, object_pairs_hook=_refuse_equal_keys)


def _refuse_equal_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"two keys of one dict both become {brief(key, 80)}")


def _has_mask(model: Any, data: Any) -> bool:
    """A model can have a secret and no mask: the field's serializer may reveal it."""
    objects = [each for each in _contents(model) if type(each) not in _SCALARS]
    secrets = [each for each in objects if hasattr(type(each), "get_secret_value")]
    masks = {str(each) for each in secrets if each.get_secret_value() != ""}
    # Writing an iterator has used it up, so its secrets can no longer be seen.
    if not (masks or any(hasattr(type(each), "__next__") for each in objects)):
        return False
    masks.add(_MASK)
    # A field of type Json is written as text, which has its masks in quotes.
    quoted = [json.dumps(mask, ensure_ascii=False) for mask in masks]
    texts = (each for each in _contents(data) if isinstance(each, str))
    return any(text in masks or any(mask in text for mask in quoted) for text in texts)


def _contents(outer: Any) -> Iterator[Any]:
    """All that a model or a container holds, at any depth."""
    # A field that Pydantic leaves out can refer back to its model.
    waiting, seen = [outer], set()
    while waiting:
        value = waiting.pop()
        if type(value) in _SCALARS:
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            yield value
            if isinstance(value, dict):
                waiting += [*value, *value.values()]
            elif isinstance(value, list | tuple | set | frozenset | deque):
                waiting += value
            elif dataclasses.is_dataclass(type(value)):
                waiting += [getattr(value, each.name, None) for each in dataclasses.fields(value)]
            elif is_pydantic_model(type(value)):
                waiting += [
                    getattr(value, name, None) for name in ("__dict__", "__pydantic_extra__")
                ]
