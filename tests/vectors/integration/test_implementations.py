"""The reference and real Celery give the expected output of every vector."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from celery_conform import servers
from tests.vectors.drivers.real_celery import CeleryDriver
from tests.vectors.drivers.reference import ReferenceDriver
from tests.vectors.files import FILES
from tests.vectors.notation import build, differences


def leave_utc():
    """So that taking local time for UTC shows."""
    os.environ["TZ"] = "Asia/Tokyo"
    time.tzset()


@pytest.fixture(scope="module")
def output_of():
    """Celery's worker changes its process for good, and the vectors name their own databases."""
    spawn = multiprocessing.get_context("spawn")
    with (
        servers.start("redis", "local") as server,
        ProcessPoolExecutor(1, spawn, leave_utc) as process,
    ):
        url = server.url.rpartition("/")[0]
        yield lambda driver, kind, vector: process.submit(
            driver.output, url, kind, build(vector["input"])
        ).result()


@pytest.mark.parametrize("kind", FILES)
def test_the_reference(output_of, kind):
    found = {
        each["name"]: differences(
            each["expected"], output_of(ReferenceDriver, kind, each), each["input"]
        )
        for each in FILES[kind]["vectors"]
    }
    assert {name: lines for name, lines in found.items() if lines} == {}


@pytest.mark.parametrize("kind", FILES)
def test_celery(output_of, kind):
    found = {}
    for each in FILES[kind]["vectors"]:
        output = output_of(CeleryDriver, kind, each)
        found[each["name"]] = differences(each["expected"], output, each["input"])
        if "celery" in each:
            assert found[each["name"]], f"Celery no longer differs on {each['name']}"
            found[each["name"]] = differences(each["celery"]["expected"], output, each["input"])
    assert {name: lines for name, lines in found.items() if lines} == {}
