"""Every JSON example in the spec is valid under the schema that its fence names."""

import base64
import json
import re
import zlib

import pytest
from jsonschema import ValidationError

from tests.support.spec_pages import PAGES, SCHEMAS, SPEC, blocks, validate

LABEL = "json schema="


def is_json(block):
    return block.info.lower().startswith("json") or block.text.lstrip().startswith(("{", "["))


EXAMPLES = [block for page in PAGES for block in blocks(page) if is_json(block)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda block: block.place)
def test_an_example_names_a_schema_and_is_valid_under_it(example):
    assert example.info.startswith(LABEL)
    validate(json.loads(example.text), example.info.removeprefix(LABEL))


def test_every_schema_has_an_example_or_a_row_in_the_table_of_commands():
    table = (SPEC / "09-control.md").read_text().partition("| Command |")[2].partition("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\|(.+?)\|", table, re.MULTILINE))
    commands = re.findall(r"`(\w+)`", first_cells)
    listed = {f"control-{name}-{part}" for name in commands for part in ("arguments", "reply")}
    shown = {example.info.removeprefix(LABEL) for example in EXAMPLES}
    assert shown | listed == {path.stem for path in SCHEMAS.glob("*.json")}


def test_validation_finds_a_defect_behind_a_reference():
    example = next(block for block in EXAMPLES if block.info == f"{LABEL}task-message")
    message = json.loads(example.text)
    del message["headers"]["id"]
    with pytest.raises(ValidationError):
        validate(message, "task-message")


def test_the_compressed_body_holds_the_body_shown_after_it():
    *_, compressed, plain = blocks(SPEC / "03-encodings.md")
    assert json.loads(zlib.decompress(base64.b64decode(compressed.text))) == json.loads(plain.text)
