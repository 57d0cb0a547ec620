"""The messages that a worker runs, and the arguments that it gives the task."""

import json
import math
import zlib

from celery_conform.cases import checks, variants
from celery_conform.cases.samples import (
    BIG_INTEGERS,
    LARGE_TEXT,
    PLAIN_VALUES,
    SIGNATURE,
    TYPED_VALUES,
    exactly,
    typed,
)
from celery_conform.drivers.base import PROBE_TASK
from celery_conform.wire.messages import ABSENT, EMPTY_EMBED, MSGPACK, ZLIB, Fields, new_id

NULLABLE_HEADERS = """lang eta expires timelimit ignore_result root_id parent_id group group_index
    shadow argsrepr kwargsrepr origin stamped_headers stamps"""
ODD_NAMES = ["add", "Shop::Orders#ship", "tâches/envoi-2"]


def with_embed(task, embed):
    task.message.encode([*task.message.arguments, embed])
    return task


def assert_runs_under_its_id(task):
    """Where the library does not tell a task its id, the id shows only in a result."""
    report = task.runs().report
    if "id" in report:
        assert report["id"] == task.id, "the task to be told the id in the header"


@checks("TASK-011")
def test_runs_a_message_once(worker):
    task = worker.send()
    task.runs()
    task.runs_no_more_than(1)


@checks("TASK-012")
@variants(
    "call",
    {
        "positional": ([3, "two", 1], {}),
        "keywords": ([], {"x": 1, "y": 2}),
        "both": ([{"x": 1}], {"y": [2]}),
    },
)
def test_keeps_positional_and_keyword_arguments_apart(worker, call):
    args, kwargs = call
    report = worker.send(args=args, kwargs=kwargs).runs().report
    assert (report["args"], report["kwargs"]) == (args, kwargs)


@checks("TASK-013")
def test_runs_the_smallest_message(worker):
    task = worker.prepare()
    task.message.headers = Fields(task=PROBE_TASK, id=task.id)
    task.message.properties = Fields()
    task.message.content_encoding = None
    task.send().runs()


@checks("TASK-014")
def test_runs_a_message_with_null_headers(worker):
    worker.send(**dict.fromkeys(NULLABLE_HEADERS.split())).runs()


@checks("TASK-015")
def test_runs_a_message_with_unknown_fields(worker):
    task = worker.prepare(trace_id="abc", baggage={"depth": [1, True]})
    task.message.properties["app_id"] = "shop"
    with_embed(task, EMPTY_EMBED | {"later": [1]}).send().runs()


@checks("TASK-016")
@variants("embed", {"null": None, "empty": {}})
def test_runs_a_message_with_a_bare_embed(worker, embed):
    with_embed(worker.prepare(), embed).send().runs()


@checks("TASK-017")
@variants("key", {key: key for key in ("callbacks", "errbacks", "chain")})
def test_runs_a_message_that_holds_signatures(worker, key):
    with_embed(worker.prepare(), EMPTY_EMBED | {key: [SIGNATURE]}).send().runs()


@checks("TASK-018")
def test_takes_any_string_for_an_id(worker):
    assert_runs_under_its_id(worker.send(task_id=f"Order:42/é {new_id()}"))


@checks("TASK-018", needs=["results"])
def test_reports_a_result_under_any_id(storing_worker):
    task = storing_worker.send(task_id=f"Order:42/é {new_id()}")
    assert task.result()["task_id"] == task.id, "the task's id, unchanged, in its result"


@checks("TASK-019")
def test_does_not_act_on_display_headers(worker):
    misleading = {
        "shadow": "other.name",
        "lang": "cobol",
        "argsrepr": "(9,",
        "kwargsrepr": "{'z': 9}",
    }
    report = worker.send(args=[1], **misleading).runs().report
    assert (report["task"], report["args"], report["kwargs"]) == (PROBE_TASK, [1], {})


@checks("TASK-020")
def test_prefers_id_to_correlation_id(worker):
    task = worker.prepare()
    task.message.properties["correlation_id"] = new_id()
    assert_runs_under_its_id(task.send())


@checks("TASK-020", needs=["results"])
def test_reports_a_result_under_id_and_not_correlation_id(storing_worker):
    task, other = storing_worker.prepare(), new_id()
    task.message.properties["correlation_id"] = other
    task.send()
    record = storing_worker.result(other if storing_worker.uses_rpc else task.id)
    assert record["task_id"] == task.id, "the header id, not correlation_id, in the result"


@checks("TASK-033")
def test_runs_a_large_message(worker):
    args = worker.send(args=[LARGE_TEXT] * 4).runs().report["args"]
    is_whole = args == [LARGE_TEXT] * 4
    assert is_whole, "the task to get its 1 MiB of arguments unchanged"


@checks("TASK-021")
@variants("retries", {"null": None, "float": 1.0})
def test_tolerates_an_odd_retry_count(worker, retries):
    worker.send(retries=retries).runs()


@checks("TASK-024")
def test_runs_protocol_1_beside_protocol_2(worker):
    for protocol in (1, 2, 1):
        report = worker.send(protocol=protocol, args=[2], kwargs={"y": 3}).runs().report
        assert (report["args"], report["kwargs"]) == ([2], {"y": 3})


@checks("TASK-025")
def test_runs_the_smallest_protocol_1_message(worker):
    task = worker.prepare(protocol=1)
    task.message.encode({key: task.message.payload[key] for key in ("task", "id", "args")})
    task.message.headers = ABSENT
    task.send().runs()


@checks("TASK-026")
def test_runs_a_mixed_message(worker):
    task = worker.prepare(args=[2])
    args, _ = task.message.arguments
    task.message.encode({"args": args, "kwargs": {"y": 3}, "task": "conform.unknown", "id": "no"})
    report = task.send().runs().report
    assert (report["args"], report["kwargs"]) == ([2], {"y": 3})
    assert_runs_under_its_id(task)


@checks("ENC-005")
@variants("values", PLAIN_VALUES)
def test_passes_values_unchanged(worker, values):
    report = worker.send(args=values, kwargs={"named": values}).runs().report
    assert exactly([report["args"], report["kwargs"]]) == exactly([values, {"named": values}])


@checks("ENC-005")
def test_reads_escaped_text(worker):
    task = worker.prepare(args=PLAIN_VALUES["text"])
    task.message.body = json.dumps(task.message.payload, ensure_ascii=True).encode()
    assert task.send().runs().report["args"] == PLAIN_VALUES["text"]


@checks("ENC-006")
def test_does_not_round_large_integers(worker):
    assert worker.send(args=BIG_INTEGERS).runs().report["args"] == BIG_INTEGERS


@checks("ENC-007")
def test_runs_a_message_with_floats_that_are_not_finite(worker):
    worker.send(args=[math.nan, math.inf, -math.inf]).runs()


@checks("ENC-011")
@variants("sample", TYPED_VALUES)
def test_decodes_typed_values(worker, sample):
    value, form = sample
    report = worker.send(args=[form], kwargs={"deep": [{"er": form}]}).runs().report
    assert (report["args"], report["kwargs"]) == ([value], {"deep": [{"er": value}]})


@checks("ENC-012")
def test_leaves_objects_that_only_look_typed(worker):
    args = [typed("date", "2026-01-02") | {"more": 1}, {"__type__": "date"}, {"__value__": 1}]
    assert worker.send(args=args).runs().report["args"] == args


@checks("ENC-017")
def test_runs_a_compressed_message(worker):
    task = worker.prepare(args=[LARGE_TEXT], compression=ZLIB)
    task.message.body = zlib.compress(task.message.body)
    is_whole = task.send().runs().report["args"] == [LARGE_TEXT]
    assert is_whole, "256 KiB of compressed arguments to arrive unchanged"


@checks("ENC-018")
@variants("name", {"gzip": "gzip", "zlib": "zlib"})
def test_knows_the_short_names_for_compression(worker, name):
    task = worker.prepare(compression=name)
    task.message.body = zlib.compress(task.message.body)
    task.send().runs()


@checks("ENC-015")
def test_runs_msgpack_beside_json(harness):
    worker = harness.worker(accept=["json", "msgpack"])
    task = worker.prepare(args=["é", 2**40], kwargs={"y": 0.5})
    payload, task.message.content_type = task.message.payload, MSGPACK
    task.message.encode(payload)
    report = task.send().runs().report
    assert (report["args"], report["kwargs"]) == (["é", 2**40], {"y": 0.5})
    worker.send().runs()


@checks("TASK-011", "TASK-018")
def test_finds_each_task_by_its_name(harness):
    worker = harness.worker(tasks={name: {} for name in [PROBE_TASK, *ODD_NAMES]})
    assert [worker.send(name=name).runs().report["task"] for name in ODD_NAMES] == ODD_NAMES
