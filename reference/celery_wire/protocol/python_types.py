"""Notes on which values of a record were tuples or enums, which JSON and msgpack do not keep.

The values stay plain, so a reader that ignores the notes loses nothing else.
"""

import enum
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

Path = tuple[str, ...]


def type_notes(value: Any, path: Path = ()) -> Iterator[dict[str, Any]]:
    """One for each tuple and enum within `value`. A path has each key or index as text."""
    if isinstance(value, enum.Enum | tuple):
        note = {"path": list(path), "module": type(value).__module__}
        note["type"] = type(value).__qualname__
        if isinstance(value, enum.Enum):
            yield note | {"member": value._name_}
            return
        yield note
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from type_notes(each, (*path, str(key)))


def with_types(record: dict[str, Any], notes: Any) -> dict[str, Any]:
    """A copy with its tuples and enums. This imports nothing, and runs no code of their classes."""
    try:
        by_path = {tuple(note["path"]): note for note in notes}
        return {key: _rebuilt(value, (key,), by_path) for key, value in record.items()}
    except Exception:  # Broken notes must not hide the record.
        return record


def _rebuilt(value: Any, path: Path, notes: dict[Path, Any]) -> Any:
    if isinstance(value, dict):
        value = {key: _rebuilt(each, (*path, str(key)), notes) for key, each in value.items()}
    elif isinstance(value, list):
        value = [_rebuilt(each, (*path, str(n)), notes) for n, each in enumerate(value)]
    if (note := notes.get(path)) is None:
        return value
    found = find_imported(note["module"], note["type"])
    kind: Any = found if issubclass(type(found), type) else object
    if "member" in note:
        members = vars(kind)["_member_map_"] if issubclass(kind, enum.Enum) else {}
        return members.get(note["member"], value)
    if not isinstance(value, list):
        return value
    fields = inspect.getattr_static(kind, "_fields", None)
    is_named = issubclass(kind, tuple) and isinstance(fields, tuple) and len(fields) == len(value)
    return tuple.__new__(kind if is_named else tuple, value)


def find_imported(module: str, name: str) -> object:
    """What has this qualified name in a module that has been imported, or None."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        # Any attribute access, even by isinstance, can run the code of a lazy module or a proxy.
        if not issubclass(type(found), ModuleType | type):
            return None
        found = object.__getattribute__(found, "__dict__").get(part)
    return found
