import re
from pathlib import Path

import pytest

from celery_wire import App, ConfigurationError, Queue
from celery_wire.client.setting_values import SettingValues
from celery_wire.settings import Settings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task_ack_late": True}, "did you mean 'task_acks_late'"),
        ({"result_expires": "soon"}, "result_expires"),
        ({"accept_content": ["pickle"]}, "pickle is refused"),
        ({"task_compression": "rar"}, "unknown compression 'rar'"),
        ({"task_routes": {"a": {"qeue": "b"}}}, "did you mean 'queue'"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ConfigurationError, match=cause):
        App(**settings)


def test_an_argument_beats_the_environment(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://environment")
    assert App().conf.broker_url == "redis://environment"
    assert App(broker="redis://argument").conf.broker_url == "redis://argument"


def test_the_settings_page_lists_every_setting():
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text().split("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", page, re.M)) == sorted(Settings.__struct_fields__)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("task_time_limit", "2.5", 2.5),
        ("task_acks_late", "false", False),
        ("task_protocol", "1", 1),
        ("result_expires", "null", None),
        ("task_default_queue", "7", "7"),
        ("accept_content", '["json"]', ("json",)),
        ("task_routes", '{"a.*": "mail"}', {"a.*": {"queue": "mail"}}),
        ("task_queues", '[{"name": "a", "max_priority": 9}]', (Queue("a", max_priority=9),)),
    ],
)
def test_a_setting_comes_from_the_environment(monkeypatch, name, text, value):
    monkeypatch.setenv(f"CELERY_WIRE_{name.upper()}", text)
    assert getattr(App().conf, name) == value


@pytest.mark.parametrize(
    ("variable", "text", "cause"),
    [
        ("CELERY_WIRE_WORKER_POL", "solo", "did you mean 'CELERY_WIRE_WORKER_POOL'"),
        ("CELERY_WIRE_WORKER_CONCURRENCY", "0", "CELERY_WIRE_WORKER_CONCURRENCY"),
        ("CELERY_WIRE_TASK_ROUTES", "{", "CELERY_WIRE_TASK_ROUTES"),
        ("CELERY_WIRE_ACCEPT_CONTENT", "[1]", "accept_content"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, text, cause):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ConfigurationError, match=cause):
        App()


def test_type_checkers_know_every_setting():
    assert tuple(SettingValues.__annotations__) == Settings.__struct_fields__
