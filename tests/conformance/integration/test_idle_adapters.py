"""An adapter that does no work passes no case, in any role."""

import json

import pytest

from celery_conform.adapters.manifest import Manifest
from celery_conform.adapters.process import Adapter, AdapterWillNotStart
from celery_conform.spec.requirements import ROLES
from tests.support.conform_command import IDLE, results, run, validate, write_manifest

# For each role, a case that waits for something, or one in which doing nothing looks right.
CASES = [
    "gives_each_task_its_own_id",
    "leaves_the_record_as_it_is",
    "survives_an_unknown_task",
    "stops_waiting_when_nobody_answers",
    "hands_on_the_events_of_every_sender",
]
CLAIMS = """producer = []
result-reader = ["redis-results"]
worker = []
controller = []
monitor = []"""


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("way", "scale"), [("exits", 1), ("hangs", 0.001)])
def test_an_adapter_that_is_never_ready_will_not_start(tmp_path, way, scale, role):
    manifest = Manifest("idle", "1", ("redis",), {}, command=(*IDLE, way), directory=str(tmp_path))
    with pytest.raises(AdapterWillNotStart):
        Adapter(manifest, role, {}, scale).wait_until_ready()


@pytest.mark.parametrize("way", ["exits-when-ready", "hangs-when-ready", "pretends"])
def test_an_adapter_that_does_nothing_fails_in_every_role(tmp_path, way):
    write_manifest(tmp_path, CLAIMS, command=[*IDLE, way])
    options = ["--broker=redis", "--timeout-scale=0.02", "-k", " or ".join(CASES)]
    status, output = run(tmp_path, *options)
    assert status == 1, output
    assert {each["role"] for each in results(tmp_path)} == set(ROLES), output
    assert {each["outcome"] for each in results(tmp_path)} <= {"fail", "warning"}, output
    if way == "pretends":
        for schema, file in [("adapter-settings", "settings"), ("adapter-request", "requests")]:
            for line in (tmp_path / f"{file}.jsonl").read_text().splitlines():
                validate(schema, json.loads(line))
