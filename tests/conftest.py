"""Real brokers for every test: one of each to a process, and an empty namespace to a test."""

import os
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from celery_conform import servers
from celery_conform.servers.install import installed
from celery_conform.servers.proxy import Proxy
from tests.support.postgresql import Postgres
from tests.support.project import Project
from tests.support.rabbitmq import VirtualHost

# They need what `tox -e real-apps` installs, Chromium, and Node.js.
collect_ignore = ["real_apps", "dashboard/browser", "client/pyright"]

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


@pytest.fixture(autouse=True)
def no_broker_from_another_test():
    """A command that a test runs in this process puts its URLs there, for Celery to find."""
    for name in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def redis_server():
    with servers.start("redis", "local") as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq_server():
    with servers.start("rabbitmq", "local") as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with ExitStack() as stack:
        yield Postgres(stack)


@pytest.fixture
def database(postgres_server):
    """An empty PostgreSQL database."""
    postgres_server.start()
    return postgres_server.new_database()


@pytest.fixture
def redis_url(redis_server):
    with redis_server.isolated() as url:
        yield url


@pytest.fixture
def amqp_url(rabbitmq_server):
    with rabbitmq_server.isolated() as url:
        yield url


@pytest.fixture
def vhost(rabbitmq_server, amqp_url):
    return VirtualHost(rabbitmq_server, amqp_url)


@pytest.fixture(params=["redis_url", "amqp_url"], ids=["redis", "rabbitmq"])
def broker_url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def redis_cli():
    return installed("redis") / "bin" / "redis-cli"


@pytest.fixture(params=["redis", "rabbitmq"])
def durable_server(request):
    if request.param == "redis":
        with servers.start("redis", "local", persistent=True) as server:
            yield server
    else:
        server = request.getfixturevalue("rabbitmq_server")
        yield server
        server.resume()


@pytest.fixture
def durable_url(durable_server):
    with durable_server.isolated() as url:
        yield url


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Name it after the fixtures of servers, so that its workers end before those do."""
    for variable in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"):
        monkeypatch.delenv(variable, raising=False)
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture
def journal(project):
    return project.journal


@pytest.fixture(params=["store", "rpc"])
def backend_url(request):
    return "rpc://" if request.param == "rpc" else request.getfixturevalue("redis_url")


@pytest.fixture
def proxy_to():
    """Call it with a URL to get a Proxy."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Proxy(url)))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack
