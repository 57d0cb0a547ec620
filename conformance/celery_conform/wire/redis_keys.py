"""The names and types of the keys that hold queues and bindings in Redis."""

import re
from typing import Any

SEPARATOR = "\x06\x16"
PRIORITY_STEPS = (0, 3, 6, 9)


def priority_list(queue: str, priority: int) -> str:
    step = max(step for step in PRIORITY_STEPS if step <= priority)
    return f"{queue}{SEPARATOR}{step}" if step else queue


def topic_pattern(key: str) -> str:
    wildcards = {"*": r"[^\.]+", "#": ".*?"}
    return "^" + r"\.".join(wildcards.get(word, re.escape(word)) for word in key.split(".")) + "$"


def holds(client: Any, key: str, type: str) -> bool:
    """Whether the key exists. Fails the case if it has another type."""
    found = client.type(key).decode()
    if found not in (type, "none"):
        raise AssertionError(f"the key {key!r} to be a {type}, but it is a {found}")
    return bool(found == type)
