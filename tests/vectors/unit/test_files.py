"""The vector files keep to their schema, to the spec and to their page of the manual."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from celery_conform.spec.requirements import CORE, load_spec
from tests.support.spec_pages import ROOT, blocks
from tests.vectors.files import FILES, FOLDER

SCHEMA = json.loads((FOLDER / "schema.json").read_bytes())
PAGE = ROOT / "docs" / "vectors.md"
SPEC = load_spec()


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_valid(kind):
    Draft202012Validator(SCHEMA).validate(FILES[kind])
    names = [vector["name"] for vector in FILES[kind]["vectors"]]
    assert FILES[kind]["kind"] == kind
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    "change",
    [
        {"input": {"value": {"$any": "string"}}},
        {"input": {"value": 2**53}},
        {"expected": {"text": {"$unknown": True}}},
        {"expected": {"text": {"$optional": 1, "beside": 2}}},
        {"requirements": []},
        {"celery": {"expected": {}}},
    ],
)
def test_the_schema_refuses_a_defect(change):
    file = FILES["write-value"]
    assert not Draft202012Validator(SCHEMA).is_valid(
        file | {"vectors": [file["vectors"][0] | change]}
    )


@pytest.mark.parametrize("kind", FILES)
def test_vectors_agree_with_the_requirements_that_they_cite(kind):
    for vector in FILES[kind]["vectors"]:
        cited = [SPEC.requirements[id] for id in vector["requirements"]]
        features = {CORE, *vector["features"]}
        assert {each.feature for each in cited} <= features <= set(SPEC.features), vector["name"]
        assert vector["level"] == "SHOULD" or all(each.is_must for each in cited), vector["name"]


def test_the_manual_names_the_keys_of_every_kind():
    rows = re.findall(r"^\| \[([\w-]+)\]\(\S+\) \|(.+?)\|(.+?)\|$", PAGE.read_text(), re.MULTILINE)
    assert sorted(kind for kind, *_ in rows) == sorted(FILES)
    for kind, *cells in rows:
        for part, cell in zip(("input", "expected"), cells, strict=True):
            named = set(re.findall(r"\*\*`(\w+)`\*\*", cell))
            assert all(vector[part].keys() == named for vector in FILES[kind]["vectors"]), kind


def test_the_manual_shows_real_vectors_and_real_code():
    code = "".join(path.read_text() for path in FOLDER.glob("examples/*/*.*"))
    vectors = [vector for file in FILES.values() for vector in file["vectors"]]
    for block in blocks(PAGE):
        if block.info == "json":
            assert json.loads(block.text) in vectors, block.place
        elif block.info in ("go", "js"):
            assert block.text in code, block.place
