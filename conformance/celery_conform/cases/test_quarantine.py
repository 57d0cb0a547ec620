"""The safety profile: what becomes of a message that cannot be run."""

import zlib
from functools import cache

import pytest

from celery_conform.cases import checks
from celery_conform.cases.test_bad_messages import (
    FAULTY,
    MALFORMED,
    NO_TASK,
    UNDECODABLE,
    attributes,
    body,
    headers,
    nested,
    send_corrupted,
)
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import ZLIB

MIB = 2**20
REFUSED = [
    headers(task="conform.unknown"),
    attributes(content_type="application/x-python-serialize"),
    *UNDECODABLE.values(),
    FAULTY["text-eta"],
    MALFORMED["null-body"],
]


@pytest.fixture
def worker(harness):
    return harness.worker(results="any", group="quarantine")


def assert_quarantined(task):
    kept = task.is_quarantined()
    assert_valid("quarantine-label", kept.label)
    if kept.headers is not None:
        assert task.message.headers.items() <= kept.headers.items()


@cache
def bomb():
    """Valid JSON, padded to 256 MiB."""
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    pieces = [packer.compress(piece) for piece in [b'[["no token"], {}, {}]', *[b" " * MIB] * 256]]
    return b"".join(pieces) + packer.flush()


@checks("SAFE-019", "SAFE-020", needs=["results"])
def test_keeps_what_it_cannot_run_and_tells_the_caller(worker):
    for corrupt in REFUSED:
        task = send_corrupted(worker, corrupt)
        assert_quarantined(task)
        assert task.result()["status"] == "FAILURE"
        assert_valid("exception", task.result()["result"])
    for corrupt in NO_TASK.values():
        assert_quarantined(send_corrupted(worker, corrupt))
    worker.catch_up()


@checks("SAFE-019", only="redis", needs=["results"])
def test_keeps_a_list_element_that_is_no_envelope(worker):
    worker.wire.push(worker.queue, b"\xff not JSON")
    assert_valid("quarantine-label", worker.quarantines(b"\xff not JSON").label)
    worker.catch_up()


@checks("SAFE-021", needs=["results"])
def test_refuses_a_body_that_is_too_deep(worker):
    worker.send(args=[nested(100)]).runs()
    just_over = body(lambda args, kwargs, embed: [[*args, nested(199)], kwargs, embed])
    far_over = attributes(body=b"[" * 100_000 + b"]" * 100_000)
    for corrupt in (just_over, far_over):
        task = send_corrupted(worker, corrupt)
        assert task.result()["status"] == "FAILURE"
        assert_quarantined(task)
        task.never_runs()


@checks("SAFE-021", "SAFE-022", needs=["results", "compression"])
def test_refuses_a_body_that_expands_too_far(worker):
    task = worker.prepare(compression=ZLIB)
    task.message.body = bomb()
    before = worker.adapter.memory()

    def has_ended():
        assert worker.adapter.memory() - before < 192 * MIB
        return worker.record(task.id)

    task.send()
    worker.adapter.until(has_ended, "a result")
    assert_quarantined(task)
    assert task.result()["status"] == "FAILURE"
    worker.catch_up()
