"""The adapters that most cases share. `bench` gives any other."""

import pytest

from celery_conform.workflows import Flow


@pytest.fixture
def producer(bench):
    return bench.producer()


@pytest.fixture
def reader(bench):
    return bench.reader()


@pytest.fixture
def worker(bench):
    return bench.worker()


@pytest.fixture
def storing_worker(bench):
    return bench.worker(results="redis")


@pytest.fixture
def node(bench):
    return bench.node()


@pytest.fixture
def wide_node(bench):
    """Has processes to spare, since Celery can take 5 s to replace one that was terminated."""
    return bench.node(concurrency=6)


@pytest.fixture
def storing_node(bench):
    return bench.node(results="redis")


@pytest.fixture
def controller(bench):
    return bench.controller()


@pytest.fixture
def monitor(bench):
    return bench.monitor()


@pytest.fixture
def flow(worker):
    return Flow(worker)


@pytest.fixture
def storing_flow(storing_worker):
    return Flow(storing_worker)
