"""The data types for a captured message and for the problems found in it."""

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["task", "result", "rpc result", "event", "control request", "control reply", "other"]

UNREAD: Any = object()
"""In place of a body that could not be decoded."""


class CaptureError(Exception):
    """There is nothing to check: a file or a broker cannot be read."""


@dataclass(frozen=True)
class Finding:
    """A problem with one field of a message."""

    field: str
    problem: str
    requirement: str | None = None
    """A finding with no requirement is a note, and does not affect the exit status."""


@dataclass
class Capture:
    """One decoded message, with the findings from decoding it."""

    kind: Kind = "other"
    body: Any = UNREAD
    transport: Literal["redis", "rabbitmq"] | None = None
    """None for a body that was saved by itself."""
    headers: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    exchange: str = ""
    routing_key: str = ""
    findings: list[Finding] = field(default_factory=list)


def as_object(value: Any) -> dict[str, Any]:
    """A value of another type is reported by its schema, and then read as if it were empty."""
    return value if isinstance(value, dict) else {}
