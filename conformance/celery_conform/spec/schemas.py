"""Checks a value against one of the project's JSON Schemas."""

import json
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry, Resource

from celery_conform.bundled_files import SCHEMAS


@cache
def _registry() -> Registry[Any]:
    schemas = [json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")]
    return Registry().with_resources(
        (schema["$id"], Resource.from_contents(schema)) for schema in schemas
    )


def assert_valid(name: str, value: Any) -> None:
    schema = _registry().contents(f"urn:celery-wire:schema:v1:{name}")
    error = best_match(Draft202012Validator(schema, registry=_registry()).iter_errors(value))
    if error is not None:
        raise AssertionError(f"a valid {name}, but at {error.json_path}: {error.message}")
