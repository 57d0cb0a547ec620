"""These tests run on local brokers, or on containers when given --brokers-from=docker."""

import pytest

from celery_conform import servers


def pytest_ignore_collect(collection_path, config):
    if collection_path.name in ("test_containers.py", "test_image_adapter.py"):
        return config.getoption("brokers_from") != "docker" or None
    return None


@pytest.fixture(scope="session")
def source(pytestconfig):
    return "docker" if pytestconfig.getoption("brokers_from") == "docker" else "local"


@pytest.fixture(scope="session")
def images(pytestconfig):
    return {broker: pytestconfig.getoption(f"{broker}_image") for broker in servers.BROKERS}


@pytest.fixture(scope="module", params=servers.BROKERS)
def server(request, source, images):
    with servers.start(request.param, source, images[request.param], persistent=True) as started:
        yield started
