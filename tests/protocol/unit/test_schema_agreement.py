"""What the schemas allow, the parser reads; what the reference writes, the schemas allow."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from celery_wire.protocol import envelope, results
from celery_wire.protocol.encoding import Limits
from celery_wire.protocol.exceptions import write_exception
from celery_wire.protocol.task import write_task
from celery_wire.protocol.task_reader import read_task
from tests.support.messages import NOW, at, json_values, message, tasks

SCHEMAS = Path(__file__).parents[3] / "schemas" / "v1"
REGISTRY = [Resource.from_contents(json.loads(p.read_text())) for p in SCHEMAS.glob("*.json")]


def validator(name):
    schema = {"$ref": f"urn:celery-wire:schema:v1:{name}"}
    return Draft202012Validator(schema, registry=REGISTRY @ Registry())


@given(tasks)
def test_written_tasks_are_valid(task):
    written = write_task(task)
    validator("redis-envelope").validate(json.loads(envelope.wrap(written, "", "celery", "tag")))
    if task.protocol == 2:
        validator("task-headers-v2").validate(written.headers)
    if not task.compression:
        validator(f"task-body-v{task.protocol}").validate(json.loads(written.body))


@given(json_values)
def test_written_results_are_valid(value):
    done = results.date_done("SUCCESS", NOW)
    for status, stored in (("SUCCESS", value), ("FAILURE", write_exception(KeyError(value)))):
        record = results.write_result(results.Result("id", status, stored, date_done=done), "json")
        validator("result").validate(json.loads(record.payload))


HEADERS = json.loads((SCHEMAS / "task-headers-v2.json").read_text())["properties"]
plausible = json_values | st.sampled_from([at(5), [3, None], [0.5, 2], 0, 7, "name", 2**40])


@given(st.sampled_from(sorted(HEADERS.keys() - {"compression"})), st.lists(plausible, min_size=5))
def test_headers_that_the_schema_allows_are_read(name, values):
    for value in values:
        sent = message(**{name: value})
        if validator("task-headers-v2").is_valid(sent.headers):
            assert read_task(sent, Limits()).args == [2, 3]


@pytest.mark.parametrize(
    "path", sorted(SCHEMAS.glob("examples/redis-envelope/valid/*.json")), ids=lambda p: p.stem
)
def test_celerys_recorded_envelopes_are_read(path):
    delivery = envelope.unwrap(path.read_bytes(), "celery", Limits())
    assert delivery.defect is None
    if delivery.message.reply_to:
        assert read_task(delivery.message, Limits()).id == delivery.message.correlation_id
