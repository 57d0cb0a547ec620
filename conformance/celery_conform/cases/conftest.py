"""The adapters that most cases share. `harness` gives any other."""

import pytest

from celery_conform.drivers.workflows import Flow


@pytest.fixture
def producer(harness):
    return harness.producer()


@pytest.fixture
def reader(harness):
    return harness.reader()


@pytest.fixture
def any_reader(harness):
    """Reads Redis results if the manifest claims them, and rpc results otherwise."""
    has_redis = harness.run.manifest.claims("result-reader", "redis-results")
    return harness.reader(results="redis" if has_redis else "rpc")


@pytest.fixture
def worker(harness):
    return harness.worker()


@pytest.fixture
def storing_worker(harness):
    """Has Redis results if the manifest claims them, and rpc results otherwise."""
    return harness.worker(results="any")


@pytest.fixture
def node(harness):
    return harness.node()


@pytest.fixture
def wide_node(harness):
    """Has processes to spare, since Celery can take 5 s to replace one that was terminated."""
    return harness.node(concurrency=6)


@pytest.fixture
def storing_node(harness):
    return harness.node(results="any")


@pytest.fixture
def controller(harness):
    return harness.controller()


@pytest.fixture
def monitor(harness):
    return harness.monitor()


@pytest.fixture
def flow(worker):
    return Flow(worker)


@pytest.fixture
def storing_flow(storing_worker):
    return Flow(storing_worker)
