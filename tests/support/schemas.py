"""The schemas and their examples, as the tests load them."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

ROOT = Path(__file__).parents[2] / "schemas"
SCHEMAS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("v1/*.json"))}
REGISTRY = [Resource.from_contents(schema) for schema in SCHEMAS.values()] @ Registry()


def examples(kind):
    """Return the valid or the invalid examples, by "schema/name"."""
    return {
        f"{path.parents[1].name}/{path.stem}": json.loads(path.read_text())
        for path in sorted(ROOT.glob(f"v1/examples/*/{kind}/*.json"))
    }


def errors(schema, value):
    return list(Draft202012Validator(SCHEMAS[schema], registry=REGISTRY).iter_errors(value))
