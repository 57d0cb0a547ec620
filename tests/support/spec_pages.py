"""The spec's pages and their fenced blocks, and the schemas that the blocks name."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

ROOT = Path(__file__).parents[2]
SPEC = ROOT / "spec"
SCHEMAS = ROOT / "schemas" / "v1"
PAGES = sorted(SPEC.glob("*.md"))
FENCE = re.compile(r"^ *```(?P<info>.*)\n(?P<text>(?s:.*?))^ *```$", re.MULTILINE)


class Block(NamedTuple):
    place: str
    info: str
    text: str


def blocks(page):
    source = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(source):
        line = source.count("\n", 0, fence.start()) + 1
        yield Block(f"{page.name}:{line}", fence["info"], fence["text"])


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def validate(instance, schema_name):
    schemas = [json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")]
    registry = [Resource.from_contents(schema) for schema in schemas] @ Registry()
    Draft202012Validator(
        registry.contents(f"urn:celery-wire:schema:v1:{schema_name}"),
        registry=registry,
        format_checker=Draft202012Validator.FORMAT_CHECKER,
    ).validate(instance)
