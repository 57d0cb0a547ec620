"""Dataclasses, msgspec structs, Pydantic models and enums, as plain data for any language."""

import dataclasses
import enum
import gc
import json
import re
from collections import Counter, deque
from functools import lru_cache
from typing import Any

import msgspec

from celery_wire.protocol.text import brief

# What Pydantic writes in place of a SecretStr or a SecretBytes. Any other secret becomes its str.
_MASK = "**********"
# In a dict's repr, the end of a key that Pydantic may have made from a number, a boolean or None.
_CONVERTED_KEY = re.compile(r"(?:\d|true|false|None)': ")
_SCHEMAS_WITH_FIELDS = ("model-fields", "dataclass-args", "typed-dict")


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind)
        or issubclass(kind, msgspec.Struct | enum.Enum)
        or is_pydantic_model(kind)
    )


def is_pydantic_model(kind: object) -> bool:
    """Told without importing Pydantic, which an app need not have."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_serializer__")


def has_alias_that_is_a_name(schema: Any) -> bool:
    """Whether, anywhere in a Pydantic core schema, one field's alias is another field's name."""
    if not isinstance(schema, dict):
        return isinstance(schema, list | tuple) and any(map(has_alias_that_is_a_name, schema))
    fields = schema["fields"] if schema.get("type") in _SCHEMAS_WITH_FIELDS else {}
    fields = {each["name"]: each for each in fields} if isinstance(fields, list) else fields
    return any(
        key != name and key in fields
        for name, field in fields.items()
        for key in _keys_of_alias(field.get("validation_alias", name))
    ) or any(map(has_alias_that_is_a_name, schema.values()))


def _keys_of_alias(alias: Any) -> list[str]:
    """An alias is a key, a path that starts with a key, or a list of such paths."""
    if isinstance(alias, str):
        return [alias]
    return [path[0] for path in alias] if isinstance(alias[0], list) else alias[:1]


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
    contents = _contents(model)
    suspects = set(filter(_can_hide_a_secret, set(map(type, contents))))
    if not suspects:
        return False
    found = [each for each in contents if type(each) in suspects]
    secrets = [each for each in found if hasattr(each, "get_secret_value")]
    masks = {_MASK, *(str(each) for each in secrets if each.get_secret_value() != "")}
    written = json.dumps(data, ensure_ascii=False)
    quoted = [json.dumps(mask, ensure_ascii=False) for mask in masks]
    # A field of type Json is written as text, so its masks have their quotes escaped.
    escaped = [json.dumps(mask, ensure_ascii=False)[1:-1] for mask in quoted]
    return any(mask in written for mask in quoted + escaped)


@lru_cache(1024)
def _can_hide_a_secret(kind: type) -> bool:
    """Writing an iterator has used it up, so its secrets can no longer be seen."""
    return hasattr(kind, "get_secret_value") or hasattr(kind, "__next__")


@lru_cache(1024)
def _is_container(kind: type) -> bool:
    containers = dict, list, tuple, set, frozenset, deque
    return issubclass(kind, containers) or dataclasses.is_dataclass(kind) or is_pydantic_model(kind)


def _contents(outer: Any) -> list[Any]:
    """The objects that a model holds at any depth, as the garbage collector lists them."""
    contents, level = [], [outer]
    seen: set[int] = set()
    while level:
        contents += level
        kinds = set(filter(_is_container, set(map(type, level))))
        # A field that Pydantic leaves out can refer back to its model.
        new = {id(each): each for each in level if type(each) in kinds and id(each) not in seen}
        seen.update(new)
        level = gc.get_referents(*new.values())
    return contents
