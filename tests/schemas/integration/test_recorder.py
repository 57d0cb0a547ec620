"""A new recording from Celery and from the reference still fits the schemas."""

import pytest

from schemas.record import record
from schemas.record.app import create_app
from schemas.record.examples import without_machine_details
from schemas.record.reference import record_reference
from tests.support.schemas import errors, examples


@pytest.mark.parametrize(("broker", "fixture"), [("redis", "redis_url"), ("rabbitmq", "amqp_url")])
def test_celery_still_sends_what_the_schemas_describe(broker, fixture, request):
    recorded = list(record(request.getfixturevalue(fixture)))

    for example in recorded:
        assert errors(example.schema, example.value) == [], example
    stored = [name for name in examples("valid") if name.endswith(f".{broker}")]
    assert sorted(f"{example.schema}/{example.name}" for example in recorded) == sorted(stored)


def test_the_reference_still_writes_what_the_schemas_describe():
    recorded = list(record_reference("redis"))

    assert [errors(example.schema, example.value) for example in recorded] == [[], [], []]
    assert {f"{example.schema}/{example.name}" for example in recorded} <= set(examples("valid"))


def test_recorder_refuses_a_broker_named_by_the_environment(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    with pytest.raises(RuntimeError, match="Unset CELERY_BROKER_URL"):
        create_app({})


@pytest.mark.parametrize(
    ("recorded", "stored"),
    [
        ([{"headers": {"origin": "gen7@box"}}], [{"headers": {"origin": "gen7@example.com"}}]),
        (
            {"traceback": 'File "/srv/celery/lib/celery/app/trace.py", line 1'},
            {"traceback": 'File "/app/celery/app/trace.py", line 1'},
        ),
        ({"hostname": "gen7@box"}, {"hostname": "gen7@example.com"}),
        ({"broker_url": "amqp://u:***@127.0.0.1:1"}, {"broker_url": "amqp://u:***@example.com:1"}),
        ({"ok": "kernel version:6.1-box imp:CPython"}, {"ok": "kernel version:0 imp:CPython"}),
        ({"args": ["a@b"], "traceback": None}, {"args": ["a@b"], "traceback": None}),
    ],
)
def test_only_details_of_the_machine_are_rewritten(recorded, stored):
    assert without_machine_details(recorded) == stored
