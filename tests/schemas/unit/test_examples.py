"""Each valid example is accepted, and each invalid one is refused for its one defect."""

import json
import re

import pytest

from tests.support.schema_defects import DEFECTS
from tests.support.schemas import SCHEMAS, errors, examples

VALID = examples("valid")
INVALID = examples("invalid")


def schema_of(example):
    return example.partition("/")[0]


def pointer_to_defect(error):
    path = list(error.absolute_path)
    if error.validator == "required":
        path += [key for key in error.validator_value if key not in error.instance]
    return "".join(f"/{step}" for step in path)


def test_every_schema_has_an_invalid_example():
    assert {schema_of(example) for example in INVALID} == set(SCHEMAS)


def test_every_schema_that_can_be_recorded_has_a_valid_example():
    # Celery does not answer the first, and the second can crash it.
    unrecorded = {"control-shutdown-reply", "control-election-reply"}
    assert {schema_of(example) for example in VALID} == set(SCHEMAS) - unrecorded


@pytest.mark.parametrize("example", VALID)
def test_valid_example_is_accepted(example):
    assert errors(schema_of(example), VALID[example]) == []


@pytest.mark.parametrize("example", sorted({*INVALID, *DEFECTS}))
def test_invalid_example_has_its_one_defect(example):
    found = errors(schema_of(example), INVALID[example])
    assert [(pointer_to_defect(error), error.validator) for error in found] == [DEFECTS[example]]


def test_examples_name_no_real_host_or_directory():
    text = json.dumps(VALID)
    assert set(re.findall(r"@([\w.-]+)", text)) == {"example.com"}
    assert set(re.findall(r'File \\"(/?[^/]+)', text)) == {"/app"}
