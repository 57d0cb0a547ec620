"""The schemas are well formed, documented and usable with any validator."""

import pytest
from jsonschema import Draft202012Validator
from referencing.jsonschema import DRAFT202012

from tests.support.schemas import REGISTRY, ROOT, SCHEMAS, errors

ANNOTATIONS = {"$schema", "$id", "$defs", "title", "description"}
KEYWORDS = {*Draft202012Validator.VALIDATORS, *ANNOTATIONS, "then", "else"} - {"format"}

each_schema = pytest.mark.parametrize("name", SCHEMAS)


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from subschemas(child)


@each_schema
def test_schema_is_json_schema_2020_12_with_a_stable_id(name):
    Draft202012Validator.check_schema(SCHEMAS[name])
    assert SCHEMAS[name]["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    assert SCHEMAS[name]["$id"] == f"urn:celery-wire:schema:v1:{name}"


@each_schema
def test_every_field_has_a_description(name):
    fields = [SCHEMAS[name]]
    for schema in subschemas(SCHEMAS[name]):
        fields += schema.get("properties", {}).values()
        fields += schema.get("$defs", {}).values()
        fields += schema.get("prefixItems", [])
    assert [field for field in fields if not field.get("description")] == []


@each_schema
def test_schema_uses_only_keywords_that_every_validator_enforces(name):
    assert {keyword for schema in subschemas(SCHEMAS[name]) for keyword in schema} <= KEYWORDS


@each_schema
def test_every_reference_resolves(name):
    resolver = REGISTRY.resolver(SCHEMAS[name]["$id"])
    for schema in subschemas(SCHEMAS[name]):
        if "$ref" in schema:
            assert resolver.lookup(schema["$ref"]).contents["description"]


@each_schema
def test_readme_lists_the_schema(name):
    assert f"(v1/{name}.json)" in (ROOT / "README.md").read_text()


JSON = {"content_type": "application/json"}
NAMED = {"task": "proj.add", "id": "1"}
ROUTED = {"delivery_tag": "1", "delivery_info": {"exchange": "", "routing_key": "celery"}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("task-message", {"properties": JSON, "headers": NAMED, "body": [[], {}, {}]}),
        ("task-message", {"properties": JSON, "headers": NAMED, "body": [[], {}, None]}),
        ("task-message", {"properties": JSON, "body": NAMED}),
        (
            "redis-envelope",
            {"body": "[]", "content-type": "application/json", "properties": ROUTED},
        ),
        ("result", {"status": "SUCCESS", "result": None, "task_id": "1"}),
        ("result", {"status": "FAILURE", "result": {"exc_type": "Error"}, "task_id": "1"}),
        ("control-request", {"method": "ping"}),
        ("control-shutdown-reply", {"ok": "stopping"}),
        ("control-election-reply", None),
        ("control-hello-reply", {"revoked": {"1": [835.06, "1"]}, "clock": 1}),
        ("event", {"type": "shop-opened", "hostname": "a@b", "timestamp": 1}),
    ],
)
def test_a_minimal_message_is_valid(name, value):
    assert errors(name, value) == []


@pytest.mark.parametrize(
    ("eta", "valid"),
    [
        ("2030-01-02T03:04:05", True),
        ("2030-01-02T03:04:05.678Z", True),
        ("2030-01-02T03:04:05.678901+05:30", True),
        ("2030-12-31T23:59:59-08:00", True),
        ("2030-01-02", False),
        ("2030-13-02T03:04:05Z", False),
        ("2030-01-02T24:04:05Z", False),
        ("2030-01-02T03:04:05 UTC", False),
    ],
)
def test_times_are_iso_8601(eta, valid):
    assert (errors("task-headers-v2", {**NAMED, "eta": eta}) == []) is valid
