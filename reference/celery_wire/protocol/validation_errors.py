"""Pydantic's ValidationError, which is compiled, and cannot be made by calling its class."""

import sys
from typing import Any

_MODULE = "pydantic_core._pydantic_core"


def is_validation_error(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == (_MODULE, "ValidationError")


def validation_attributes(error: Any) -> dict[str, Any]:
    """The inputs are left out, since each can be a whole argument with its secrets."""
    details = error.errors(include_url=False, include_context=False, include_input=False)
    return {"title": error.title, "errors": details}


def rebuild_validation_error(kind: Any, args: list[Any], attributes: Any) -> Exception:
    """A record that Celery wrote, or that was cut to fit a limit, has at most a message."""
    attributes = attributes or {}
    details = attributes.get("errors") or [
        {"type": "value_error", "loc": [], "msg": str(message)}
        for message in args or ["the worker did not store the details"]
    ]
    custom = sys.modules[_MODULE].PydanticCustomError
    lines = [
        {"type": custom(each["type"], each["msg"]), "loc": tuple(each["loc"]), "input": None}
        for each in details
    ]
    error: Exception = kind.from_exception_data(
        attributes.get("title", "a value"), lines, hide_input=True
    )
    return error
