"""The encoding of the messages that a worker sends, and typed values in their rarer forms."""

import zlib
from datetime import datetime

from celery_conform.cases import checks
from celery_conform.cases.samples import typed
from celery_conform.cases.test_retry import prepare, retry_of
from celery_conform.wire.messages import MSGPACK, ZLIB

# Python leaves out a fraction of zero, and the offset of a time that has no zone.
WHOLE_SECOND = "2026-01-02T03:04:05+00:00"
NO_OFFSET = "2026-01-02T03:04:05"
TIMES = [typed("datetime", WHOLE_SECOND), typed("datetime", NO_OFFSET)]


def compress(message):
    message.body, message.headers["compression"] = zlib.compress(message.body), ZLIB


def assert_times(found):
    """A language that has no time without a zone may give the second one any offset."""
    try:
        aware, naive = (datetime.fromisoformat(each["$datetime"]) for each in found)
    except (TypeError, ValueError):
        raise AssertionError(f"two times, but they are {found!r}") from None
    assert aware == datetime.fromisoformat(WHOLE_SECOND), f"the time {WHOLE_SECOND}"
    assert naive.replace(tzinfo=None) == datetime.fromisoformat(NO_OFFSET), f"the time {NO_OFFSET}"


@checks("ENC-011")
def test_decodes_a_time_without_a_fraction_or_an_offset(worker):
    assert_times(worker.send(args=TIMES).runs().report["args"])


@checks("ENC-013", needs=["results"])
def test_reads_a_time_without_a_fraction_or_an_offset(any_reader):
    assert_times(any_reader.outcome("SUCCESS", TIMES)["value"])


@checks("ENC-028", needs=["retry"])
def test_labels_the_retry_of_a_compressed_task(worker):
    task = prepare(worker, args=["é"])
    compress(task.message)
    assert retry_of(task).arguments == task.message.arguments, "the same arguments"


@checks("ENC-028", needs=["chains"])
def test_labels_the_step_after_a_compressed_task(flow):
    task = flow.prepare(chain=[flow.signature()])
    compress(task.message)
    task.send()
    assert flow.next().arguments[0] == [task.value], "the task's value"


@checks("ENC-029", needs=["retry"])
def test_labels_the_retry_of_a_msgpack_task(harness):
    task = prepare(harness.worker(accept=["json", "msgpack"]), args=["é"])
    payload = task.message.payload
    task.message.content_type = MSGPACK
    task.message.encode(payload)
    assert retry_of(task).arguments == task.message.arguments, "the same arguments"
