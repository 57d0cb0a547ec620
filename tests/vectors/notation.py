"""The vectors' notation (docs/vectors.md): building an input, and matching an output."""

import base64
import json
import zlib
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

ABSENT = object()
VALUES = {
    "$bytes": bytes.fromhex,
    "$integer": int,
    "$float": float,
    "$decimal": Decimal,
    "$uuid": UUID,
    "$datetime": datetime.fromisoformat,
    "$date": date.fromisoformat,
    "$time": time.fromisoformat,
}
DECODERS = {
    "$json": json.loads,
    "$base64": partial(base64.b64decode, validate=True),
    "$zlib": zlib.decompress,
}
TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "object": (dict,)}


def build(value):
    """An input as Python's own values."""
    match value:
        case list():
            return [build(each) for each in value]
        case {"$json": inner}:
            return json.dumps(build(inner), ensure_ascii=False)
        case {"$base64": inner}:
            return base64.b64encode(as_bytes(build(inner))).decode()
        case dict() if tags := value.keys() & VALUES.keys():
            [tag] = tags
            return VALUES[tag](value[tag])
        case dict():
            return {key: build(each) for key, each in value.items()}
    return value


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def differences(expected, actual, given):
    """Where `actual` departs from `expected`. `given` is the input, which has no new id."""
    new_ids = []
    found = list(_compare(expected, actual, "output", new_ids))
    text = json.dumps(given)
    reused = [id for id, count in Counter(new_ids).items() if count > 1 or json.dumps(id) in text]
    return found + [f"{id!r} is not a new id" for id in reused]


def _compare(expected, actual, path, new_ids):
    mismatch = (
        f"{path}: expected {expected!r}, got {'nothing' if actual is ABSENT else repr(actual)}"
    )
    match expected:
        case {"$optional": inner}:
            if actual is not ABSENT:
                yield from _compare(inner, actual, path, new_ids)
        case {"$one_of": choices}:
            if all(list(_compare(each, actual, path, new_ids)) for each in choices):
                yield mismatch
        case dict() if expected.keys() & DECODERS.keys():
            [(tag, inner)] = expected.items()
            try:
                decoded = DECODERS[tag](actual)
            except (TypeError, ValueError, zlib.error):
                yield mismatch
            else:
                yield from _compare(inner, decoded, path, new_ids)
        case {"$new_id": True} if isinstance(actual, str) and actual:
            new_ids.append(actual)
        case list() if isinstance(actual, list | tuple) and len(actual) == len(expected):
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from _compare(*pair, f"{path}[{index}]", new_ids)
        case dict() if isinstance(actual, dict) and not _is_tagged(expected):
            listed = {key: each for key, each in expected.items() if key != "$other_keys"}
            for key, each in listed.items():
                yield from _compare(each, actual.get(key, ABSENT), f"{path}.{key}", new_ids)
            if "$other_keys" not in expected:
                yield from (f"{path}.{key}: unexpected" for key in actual.keys() - listed.keys())
        case _ if not _is_match(expected, actual):
            yield mismatch


def _is_tagged(expected):
    return any(key.startswith("$") and key != "$other_keys" for key in expected)


def _is_match(expected, actual):
    match expected:
        case {"$absent": True}:
            return actual is ABSENT
        case {"$any": name}:
            return type(actual) in TYPES[name]
        case {"$instant": text}:
            try:
                apart = datetime.fromisoformat(actual) - datetime.fromisoformat(text)
            except (TypeError, ValueError):
                return False
            return abs(apart) < timedelta(milliseconds=1)
        case dict() if expected.keys() & VALUES.keys():
            # As text, NaN equals itself, and a decimal's zeros and a time's offset count.
            value = build(expected)
            return type(actual) is type(value) and str(actual) == str(value)
        case dict() | list():
            return False
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)
