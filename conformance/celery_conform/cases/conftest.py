"""The adapters that most cases share. `bench` gives any other."""

import pytest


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
