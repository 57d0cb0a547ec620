"""Turns JSON Schema errors into findings that name a field and a requirement."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from referencing import Registry, Resource

from celery_conform.bundled_files import SCHEMAS
from celery_conform.capture.model import Finding

_PREFIX = "urn:celery-wire:schema:v1:"
_JSON_TYPES: dict[type, str] = {dict: "an object", list: "an array", bytes: "a byte array"}


@cache
def _registry() -> Registry[Any]:
    schemas = [json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")]
    return ([Resource.from_contents(schema) for schema in schemas] @ Registry[Any]()).crawl()


@cache
def _validator(name: str) -> Draft202012Validator:
    return Draft202012Validator({"$ref": _PREFIX + name}, registry=_registry())


def has_schema(name: str) -> bool:
    return _PREFIX + name in _registry()


def contents(name: str) -> Any:
    return _registry().contents(_PREFIX + name)


def check_schema(
    schema: str,
    value: Any,
    root: str,
    requirement: str | None,
    by_field: Mapping[str, str] | None = None,
) -> Iterator[Finding]:
    """One finding for each wrong field. `by_field` overrides `requirement` at and below a field."""
    problems: dict[str, str] = {}
    for error in _validator(schema).iter_errors(value):
        for field, problem in _explain(best_match([error]), root):
            problems.setdefault(field, problem)
    for field, problem in problems.items():
        owners = (id for top, id in (by_field or {}).items() if _is_within(field, top))
        yield Finding(field, problem, next(owners, requirement))


def _is_within(field: str, top: str) -> bool:
    return field == top or field.startswith((f"{top}.", f"{top}["))


def _explain(error: ValidationError, root: str) -> Iterator[tuple[str, str]]:
    field = root
    for step in error.absolute_path:
        field = child(field, step)
    wanted: Any = error.validator_value
    value: Any = error.instance
    match error.validator:
        case "required":
            yield from ((child(field, name), "is missing") for name in wanted if name not in value)
        case "type":
            types = [wanted] if isinstance(wanted, str) else wanted
            yield field, f"is {shown(value)}, not of type {' or '.join(types)}"
        case "enum" | "const":
            choices = wanted if error.validator == "enum" else [wanted]
            yield field, f"is {shown(value)}, not {' or '.join(map(shown, choices))}"
        case "pattern":
            yield field, f"is {shown(value)}, which is not in the form that the spec gives"
        case "minItems" | "maxItems":
            bound = "least" if error.validator == "minItems" else "most"
            yield field, f"has {len(value)} elements, and needs at {bound} {wanted}"
        case _:
            yield field, error.message[:200]


def child(field: str, step: str | int) -> str:
    if isinstance(step, int):
        return f"{field}[{step}]"
    return f"{field}.{step}" if field else step


def shown(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value[:80], ensure_ascii=False) + "..." * (len(value) > 80)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return _JSON_TYPES.get(type(value)) or reprlib.repr(value)


def real_time(value: Any, field: str, requirement: str) -> Iterator[Finding]:
    """Reports a time such as February 30, which matches the schema's pattern but does not exist."""
    if isinstance(value, str):
        try:
            datetime.fromisoformat(value)
        except ValueError:
            yield Finding(field, f"is {shown(value)}, which is not a time that exists", requirement)


def typed_values(value: Any, field: str, requirement: str | None) -> Iterator[Finding]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from typed_values(item, child(field, index), requirement)
    elif isinstance(value, dict) and value.keys() == {"__type__", "__value__"}:
        findings = list(check_schema("typed-value", value, field, requirement))
        if any(finding.field == child(field, "__type__") for finding in findings):
            name = shown(value["__type__"])
            yield Finding(field, f"has the type {name}, which Celery reads only if registered")
        else:
            yield from findings
            if value["__type__"] in ("date", "datetime") and requirement:
                yield from real_time(value["__value__"], child(field, "__value__"), requirement)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from typed_values(item, child(field, key), requirement)
