"""`celery-conform validate`, as it is run."""

import gzip
import json
import re
import zlib
from pathlib import Path

import msgpack
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from celery_conform import capture
from celery_conform.bundled_files import SCHEMAS
from celery_conform.capture.bodies import BODY_LIMIT
from celery_conform.capture.checker import Checker
from celery_conform.capture.model import CaptureError
from celery_conform.capture.parsing import from_saved
from celery_conform.cli import main
from celery_conform.spec.checklist import without_links
from celery_conform.spec.requirements import load_spec
from tests.support.captured_messages import BODY, envelope, event, request, result, routed

ZLIB = {"compression": "application/x-gzip"}
PLAIN = json.dumps(BODY).encode()
MSGPACK = {"content-type": "application/x-msgpack", "content-encoding": "binary"}


def validate(*arguments, stdin=None):
    return CliRunner().invoke(main, ["validate", *arguments], stdin, catch_exceptions=False)


def check(*messages):
    return validate("-", stdin="\n".join(map(json.dumps, messages)))


def findings(run):
    return re.findall(r"^    (FAIL|warning): (\S+) .*\n      ([A-Z]+-\d+): ", run.output, re.M)


@pytest.mark.parametrize(
    "schema",
    [
        "redis-envelope",
        "redis-unacked-entry",
        "task-message",
        "task-body-v1",
        "task-body-v2",
        "result",
        "event",
        "event-batch",
        "control-request",
        "control-reply",
    ],
)
def test_what_celery_sent_is_clean(schema):
    run = validate(*map(str, SCHEMAS.glob(f"examples/{schema}/valid/*.json")))
    assert (run.exit_code, findings(run)) == (0, [])
    assert re.fullmatch(r"\d+ ok(, \d+ skipped)?", run.output.splitlines()[-1])


@pytest.mark.parametrize("schema", ["redis-envelope", "task-message", "result", "event"])
def test_no_invalid_example_is_clean(schema):
    paths = sorted(SCHEMAS.glob(f"examples/{schema}/invalid/*.json"))
    assert paths
    runs = {path.stem: validate(str(path)) for path in paths}
    assert [name for name, run in runs.items() if not run.exit_code and not findings(run)] == []


@pytest.mark.parametrize(
    ("message", "field", "id"),
    [
        (envelope([[], None, {}]), "body[1]", "TASK-006"),
        (envelope([None, {}, {}]), "body[0]", "TASK-005"),
        (envelope([[], {}]), "body", "TASK-004"),
        (envelope([[], {}, {"chain": {}}]), "body[2].chain", "FLOW-009"),
        (envelope({"task": "proj.add", "id": "a"}), "headers.task", "TASK-023"),
        (routed({"task": "proj.add", "id": "a", "args": None}, ""), "body.args", "TASK-022"),
        (envelope(headers={"task": 1}), "headers.task", "TASK-001"),
        (envelope(headers={"retries": None}), "headers.retries", "TASK-007"),
        (envelope(headers={"eta": "2030-02-30T00:00:00Z"}), "headers.eta", "TASK-007"),
        (envelope(properties={"delivery_tag": ""}), "properties.delivery_tag", "REDIS-005"),
        (envelope(properties={"delivery_info": None}), "properties.delivery_info", "REDIS-006"),
        (envelope() | {"body": "[[], {}, {}]"}, "body", "REDIS-003"),
        (envelope() | {"content-type": "text/json"}, "content-type", "ENC-001"),
        (envelope(data=b'[["\xe9"], {}, {}]'), "body", "ENC-002"),
        (envelope(data=b"\xc1", **MSGPACK), "body", "ENC-014"),
        (envelope(data=gzip.compress(PLAIN), headers=ZLIB), "body", "ENC-016"),
        (envelope(data=zlib.compress(PLAIN)[:-2], headers=ZLIB), "body", "ENC-016"),
        (
            envelope([[{"__type__": "uuid", "__value__": "a"}], {}, {}]),
            "body[0][0].__value__",
            "ENC-009",
        ),
        (result(status="FAILURE", result={}), "body.result.exc_type", "RESULT-004"),
        (result(date_done=1), "body.date_done", "RESULT-005"),
        (routed(result(task_id=""), ""), "body.task_id", "RESULT-023"),
        (event(timestamp="now"), "body.timestamp", "EVENT-002"),
        (event("worker-online"), "body.freq", "EVENT-012"),
        (routed([event()], "celeryev", "task.started"), "routing_key", "EVENT-001"),
        (request(destination="w@h"), "body.destination", "CTRL-013"),
        (request("revoke", arguments={"taskId": "a"}), "body.arguments.task_id", "CTRL-012"),
        (routed({"w@h": 1}, "reply.celery.pidbox"), "headers.ticket", "CTRL-002"),
    ],
)
def test_names_the_field_and_the_broken_requirement(message, field, id):
    run = check(message)
    assert [found for found in findings(run) if found[0] == "FAIL"] == [("FAIL", field, id)]
    assert without_links(load_spec().requirements[id].sentence) in run.output
    assert run.exit_code == 1


def test_warnings_and_notes_alone_pass():
    run = check(envelope(properties={"correlation_id": "b"}, headers={"timelimit": [1, 2]}))
    assert findings(run) == [("warning", "properties.correlation_id", "TASK-009")]
    assert "note: headers.timelimit" in run.output
    assert run.exit_code == 0


def test_every_requirement_that_is_named_exists():
    source = "".join(path.read_text() for path in Path(capture.__file__).parent.glob("*.py"))
    assert set(re.findall(r"\b[A-Z]+-\d{3}\b", source)) <= load_spec().requirements.keys()


@pytest.mark.parametrize(
    "message",
    [
        envelope(data=zlib.compress(PLAIN), headers=ZLIB),
        envelope(data=msgpack.packb(BODY), **MSGPACK),
        {
            "payload": PLAIN.decode(),
            "payload_encoding": "string",
            "properties": {"content_type": "application/json", "headers": envelope()["headers"]},
        },
    ],
    ids=["zlib", "msgpack", "management"],
)
def test_decodes_the_body(message):
    run = validate("--bodies", "-", stdin=json.dumps(message))
    assert (run.exit_code, run.output.splitlines()[1]) == (0, '    [[2, "é"], {}, {}]')


def test_a_tag_may_repeat_only_in_the_same_message():
    assert check(envelope(), envelope(headers={"redelivered": True})).exit_code == 0
    run = check(envelope(), envelope(headers={"id": "b"}, properties={"correlation_id": "b"}))
    assert findings(run) == [("FAIL", "properties.delivery_tag", "REDIS-005")]
    assert "(stdin:1)" in run.output


def test_a_ticket_ties_a_reply_to_its_request():
    reply = routed({"w@h": {"ok": "yes"}}, "reply.celery.pidbox", ticket="t")
    assert check(reply).exit_code == 0
    assert findings(check(request(), reply)) == [("FAIL", "body.w@h.ok", "CTRL-001")]
    assert findings(check(request(), request("stats"))) == [("FAIL", "body.ticket", "CTRL-014")]


PAIR = [envelope([["é"], None, {}]), result()]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in PAIR)


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").encode(),
        "".join(json.dumps(message, indent=2) for message in PAIR).encode(),
        json.dumps(PAIR, indent=2).encode(),
        json.dumps(LINES.splitlines()).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "pretty", "array", "redis-cli"],
)
def test_files_as_people_save_them(data, tmp_path):
    (tmp_path / "saved").write_bytes(data)
    run = validate(str(tmp_path / "saved"))
    assert findings(run) == [("FAIL", "body[1]", "TASK-006")]
    assert run.output.endswith("1 ok, 1 failed\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no message"),
        (b'{"task_id": ', "not JSON: Expecting value: line 1"),
        (b'{"task_id": "\xe9"}', "not text in UTF-8"),
        (b'{"name": 1}', "its keys are name"),
        (b"[" * 100_000, "nested too deeply"),
        (json.dumps(envelope(data=b"[" * 100_000)), "nested too deeply"),
        (json.dumps(envelope(data=zlib.compress(b" " * 2 * BODY_LIMIT), headers=ZLIB)), "16 MiB"),
    ],
    ids=["empty", "cut", "latin-1", "unknown", "deep", "deep-body", "large-body"],
)
def test_what_cannot_be_read_is_no_pass(data, cause):
    run = validate("-", stdin=data)
    assert run.exit_code == 2
    assert cause in run.output


def test_goes_on_after_a_missing_file(tmp_path):
    run = validate(str(tmp_path / "absent"), "-", stdin=json.dumps(result()))
    assert (run.exit_code, run.output.splitlines()[-1]) == (2, "1 ok, 1 unreadable")


def test_a_message_stays_text():
    run = check(envelope(headers={"task": "a\x1b[2J\nok\u202e\ud800"}))
    assert run.output == "ok stdin:1: task a\\x1b[2J\\nok\\u202e\\ud800 a\n1 ok\n"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.data())
def test_any_value_in_any_field_gets_a_verdict(data):
    message = data.draw(st.sampled_from([envelope, result, event, request]))()
    parts = [message, *(value for value in message.values() if value and isinstance(value, dict))]
    part = data.draw(st.sampled_from(parts))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(VALUES)
    try:
        found = Checker().check(from_saved(message), "here")
    except CaptureError:
        pytest.fail("one wrong field hid what kind of message it is")
    assert all(finding.field and finding.problem for finding in found)
