"""Shows values as JSON, which an author in any language can read."""

import ast
import json
import re
from collections.abc import Collection, Mapping, Set
from datetime import datetime, timedelta
from typing import Any

from celery_conform.drivers.probe import Call
from celery_conform.drivers.worker import Task
from celery_conform.wire.messages import Message

TYPE_NAMES: dict[type, str] = {
    str: "a string",
    bytes: "a byte string",
    int: "an integer",
    float: "a floating-point number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
    type(None): "null",
}
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_BYTES = re.compile(rf"(?<!\w)b{_QUOTED}")
_LITERAL = re.compile(rf"(?<!\w)(?:b?{_QUOTED}|None|True|False)(?!\w)")


def show(value: Any) -> str:
    try:
        return json.dumps(_plain(value), ensure_ascii=False)
    except RecursionError:
        return "(a value that is nested too deeply to show)"


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case bytes():
            return value.decode(errors="backslashreplace")
        case datetime():
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds():g} s"
        case type():
            return TYPE_NAMES.get(value, value.__name__)
        case Message():
            return _plain({"headers": value.headers, "body": value.body})
        case Call():
            return _plain(value.report)
        case Task():
            return value.id
        case Mapping():
            return {str(_plain(key)): _plain(each) for key, each in value.items()}
        case Set():
            return sorted(map(_plain, value), key=str)
        case Collection():
            return [_plain(each) for each in value]
    return str(value)


def first_difference(seen: Any, wanted: Any, path: str = "$") -> str:
    """Where two unequal values first differ, for values that are too long to compare by eye."""
    seen, wanted = _plain(seen), _plain(wanted)
    steps: list[tuple[str, Any, Any]] = []
    if isinstance(seen, dict) and isinstance(wanted, dict):
        if missing := [key for key in wanted if key not in seen]:
            return f"{path} lacks {show(missing[0])}"
        if extra := [key for key in seen if key not in wanted]:
            return f"{path} also has {show(extra[0])}"
        steps = [(f".{key}", seen[key], wanted[key]) for key in wanted]
    elif isinstance(seen, list) and isinstance(wanted, list):
        if len(seen) != len(wanted):
            return f"{path} has a length of {len(seen)}, not {len(wanted)}"
        steps = [(f"[{index}]", each, wanted[index]) for index, each in enumerate(seen)]
    for step, one, other in steps:
        if show(one) != show(other):
            return first_difference(one, other, path + step)
    return f"{path} is {show(seen)}, not {show(wanted)}"


def literals_as_json(text: str) -> str:
    """Rewrites the Python literals that a message quotes, such as None and 'text'."""
    return _LITERAL.sub(lambda found: _rewrite(found[0]), text)


def bytes_as_text(line: str) -> str:
    return _BYTES.sub(lambda found: _rewrite(found[0]), line)


def _rewrite(literal: str) -> str:
    if literal.startswith('"'):
        return literal
    try:
        value = ast.literal_eval(literal)
    except (SyntaxError, ValueError):
        return literal
    return str(_plain(value)) if isinstance(value, bytes) else show(value)
