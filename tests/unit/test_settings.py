import re
from pathlib import Path

import pytest

from celery_wire import App, ConfigurationError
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
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text().split("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", page, re.M)) == sorted(Settings.__struct_fields__)
