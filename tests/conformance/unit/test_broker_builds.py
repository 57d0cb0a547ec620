"""Choosing another build of a broker."""

import pytest

from celery_conform.servers import ServerError
from celery_conform.servers.builds import chosen


@pytest.mark.parametrize(
    ("name", "program", "image"),
    [
        ("redis-7.4.7", "redis-server", "redis:7.4.7"),
        ("valkey-9.1.0", "valkey-server", "valkey/valkey:9.1.0"),
    ],
)
def test_names_a_package_and_an_image(name, program, image, monkeypatch):
    monkeypatch.setenv("CELERY_CONFORM_REDIS_BUILD", name)
    assert (chosen("redis").program, chosen("redis").image) == (program, image)


@pytest.mark.parametrize("name", ["3.13.7", "rabbitmq-3", "valkey-9.1.0"])
def test_refuses_another_form(name, monkeypatch):
    monkeypatch.setenv("CELERY_CONFORM_RABBITMQ_BUILD", name)
    with pytest.raises(ServerError, match=r"has to be rabbitmq-X\.Y\.Z"):
        chosen("rabbitmq")
