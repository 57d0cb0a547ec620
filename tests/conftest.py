"""Real brokers for every test: one of each to a process, and an empty namespace to a test."""

import signal

import pytest
from hypothesis import HealthCheck, settings

from celery_conform import servers
from celery_conform.servers.install import installed

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and the programs that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def redis_server():
    with servers.start("redis", "local") as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq_server():
    with servers.start("rabbitmq", "local") as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    with redis_server.isolated() as url:
        yield url


@pytest.fixture
def amqp_url(rabbitmq_server):
    with rabbitmq_server.isolated() as url:
        yield url


@pytest.fixture(params=["redis_url", "amqp_url"], ids=["redis", "rabbitmq"])
def broker_url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def redis_cli():
    return installed("redis") / "bin" / "redis-cli"
