"""The parts of the suite that do no I/O beyond reading a file."""

import json
import re

import pytest

from celery_conform.adapters.manifest import ManifestError, load_manifest
from celery_conform.harness.planning import CaseError, plan_case
from celery_conform.printable import printable
from celery_conform.reports.verdicts import Result, cells, decide, unchecked
from celery_conform.spec.requirements import (
    Requirement,
    Spec,
    SpecError,
    load_spec,
    parse_requirements,
)
from celery_conform.wire.messages import task_message
from celery_conform.wire.redis_envelope import unwrap, wrap
from celery_conform.wire.redis_keys import priority_list, topic_pattern

CHAPTER = """\
Prose, with **TASK-900** in it.

- **TASK-001** (producer, core): A producer MUST do
  this.
- **TASK-002** (producer, core, redis): A producer MUST NOT do that.
  *Not observable:* it leaves
  no trace.
- **TASK-003** (producer, core): A producer SHOULD be kind.
- **TASK-004** (worker, eta): A worker MUST wait.

```
- **TASK-005** (worker, core): A worker MUST not be read from an example.
```
"""
REQUIREMENTS = list(parse_requirements(CHAPTER))
SPEC = Spec({each.id: each for each in REQUIREMENTS}, ("core", "eta"))
MANIFEST = """\
name = "toy"
version = "1"
command = ["./toy"]
brokers = ["redis"]
[roles]
worker = ["eta"]
[[known_failures]]
cases = ["life.waits", "life.stops[soft]"]
brokers = ["redis"]
reason = "Why."
"""


def test_requirements_are_read_with_their_scope_level_and_reason():
    assert list(SPEC.requirements) == ["TASK-001", "TASK-002", "TASK-003", "TASK-004"]
    assert REQUIREMENTS[0].sentence == "A producer MUST do this."
    assert REQUIREMENTS[1] == Requirement(
        "TASK-002",
        "producer",
        "core",
        "redis",
        "MUST NOT",
        "A producer MUST NOT do that.",
        "it leaves no trace.",
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- **A-1** A worker MUST.", "does not start with"),
        ("- **A-1** (cook, core): A cook MUST.", "unknown role 'cook'"),
        ("- **A-1** (worker, core, sqs): A worker MUST.", "unknown broker 'sqs'"),
        ("- **A-1** (worker, magic): A worker MUST.", "unknown feature 'magic'"),
        ("- **A-1** (worker, core): A worker may.", "exactly one level"),
        ("- **A-1** (worker, core): A worker MUST and SHOULD.", "exactly one level"),
        ("- **A-1** (worker, eta): It MUST.\n" * 2, "defined twice"),
    ],
)
def test_a_malformed_requirement_is_refused(tmp_path, text, problem):
    (tmp_path / "01-terms.md").write_text(f"| `eta` | Later. |\n\n{text}")
    with pytest.raises(SpecError, match=problem):
        load_spec(tmp_path)


@pytest.mark.parametrize(
    ("checked", "missing"),
    [([], ["TASK-001", "TASK-004"]), (["TASK-001"], ["TASK-004"]), (["TASK-001", "TASK-004"], [])],
)
def test_only_an_observable_must_needs_a_case(checked, missing):
    assert unchecked(REQUIREMENTS, checked) == missing


@pytest.mark.parametrize(
    ("ids", "needs"),
    [
        (["TASK-999"], []),
        (["TASK-001"], ["magic"]),
        (["TASK-001", "TASK-003"], []),
        (["TASK-001", "TASK-004"], []),
        ([], []),
    ],
)
def test_a_case_with_unknown_or_mixed_requirements_is_refused(ids, needs):
    with pytest.raises(CaseError):
        plan_case(SPEC, "a.b", "redis", ids, needs)


def test_a_case_keeps_the_requirements_of_its_broker():
    case = plan_case(SPEC, "a.b", "rabbitmq", ["TASK-001", "TASK-002"])
    assert [each.id for each in case.requirements] == ["TASK-001"]
    assert plan_case(SPEC, "a.b", "rabbitmq", ["TASK-002"]) is None


@pytest.mark.parametrize(
    ("error", "is_must", "known_to_fail", "outcome"),
    [
        (None, True, False, "pass"),
        (None, True, True, "fail"),
        (None, False, True, "fail"),
        (AssertionError(), True, False, "fail"),
        (AssertionError(), True, True, "known failure"),
        (AssertionError(), False, False, "warning"),
        (AssertionError(), False, True, "warning"),
        (KeyError(), True, True, "harness error"),
        (KeyError(), False, False, "harness error"),
    ],
)
def test_outcomes(error, is_must, known_to_fail, outcome):
    assert decide(error, is_must=is_must, known_to_fail=known_to_fail) == outcome


@pytest.mark.parametrize(
    ("outcomes", "checked", "cell"),
    [
        (["unsupported"], "TASK-001", "unsupported"),
        (["pass", "unsupported"], "TASK-001", "pass 1/1"),
        (["pass", "warning"], "TASK-001", "warning 1/2"),
        (["pass"], "TASK-003", "incomplete 1/1"),
        (["pass", "warning", "known failure"], "TASK-001", "known failure 1/3"),
        (["known failure", "harness error"], "TASK-001", "harness error 0/2"),
        (["harness error", "fail", "pass"], "TASK-003", "fail 1/3"),
    ],
)
def test_verdicts(outcomes, checked, cell):
    results = [Result("a.b", "redis", "producer", "core", [checked], each) for each in outcomes]
    assert [str(each) for each in cells(SPEC, results)] == [cell]


@pytest.mark.parametrize(("core", "conforms"), [("warning", True), ("known failure", False)])
def test_a_feature_conforms_only_if_the_core_does(core, conforms):
    results = [
        Result("a.b", "redis", "worker", "core", [], core),
        Result("a.c", "redis", "worker", "eta", ["TASK-004"], "pass"),
    ]
    assert cells(SPEC, results)[1].conforms is conforms


@pytest.mark.parametrize(("role", "conforms"), [("result-reader", True), ("producer", False)])
def test_a_core_with_no_results_counts_only_if_it_requires_nothing(role, conforms):
    (cell,) = cells(SPEC, [Result("a.b", "redis", role, "eta", [], "pass")])
    assert cell.conforms is conforms


def test_a_password_is_not_printed():
    assert printable("no redis://:secret@host:1/2") == "no redis://:***@host:1/2"


def load(tmp_path, text):
    (tmp_path / "manifest.toml").write_bytes(text.encode())
    return load_manifest(str(tmp_path), SPEC.features)


def test_a_manifest_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + MANIFEST.replace("\n", "\r\n")) == load(tmp_path, MANIFEST)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('name = "toy"', "", "missing required field `name`"),
        ('name = "toy"', "name = toy", "line 1"),
        ("version", "verison", "unknown field `verison`"),
        ('["./toy"]', '"./toy"', r"\$.command"),
        ('["./toy"]', "[]", "a `command` or an `image`"),
        ("worker =", "cook =", "unknown role 'cook'"),
        ('"eta"', '"magic"', "unknown feature 'magic'"),
        ('"redis"', '"sqs"', "unknown broker 'sqs'"),
        ('"Why."', '""', "reason"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_path_and_the_cause(tmp_path, old, new, problem):
    with pytest.raises(ManifestError, match=f"manifest.toml: .*{problem}"):
        load(tmp_path, MANIFEST.replace(old, new))


@pytest.mark.parametrize(
    ("role", "feature", "claimed"),
    [
        ("worker", "core", True),
        ("worker", "eta", True),
        ("worker", "retry", False),
        ("producer", "core", False),
    ],
)
def test_claiming_a_role_claims_its_core(tmp_path, role, feature, claimed):
    assert load(tmp_path, MANIFEST).claims(role, feature) == claimed


@pytest.mark.parametrize(
    ("case", "broker", "reason"),
    [
        ("life.waits", "redis", "Why."),
        ("life.waits[long]", "redis", "Why."),
        ("life.waits", "rabbitmq", None),
        ("life.waits_more", "redis", None),
        ("life.stops[soft]", "redis", "Why."),
        ("life.stops[hard]", "redis", None),
    ],
)
def test_known_failures_match_by_case_and_broker(tmp_path, case, broker, reason):
    assert load(tmp_path, MANIFEST).why_known_to_fail(case, broker) == reason


@pytest.mark.parametrize(
    ("priority", "suffix"),
    [(0, ""), (2, ""), (3, "\x06\x163"), (8, "\x06\x166"), (200, "\x06\x169")],
)
def test_priority_lists(priority, suffix):
    assert priority_list("q", priority) == f"q{suffix}"


@pytest.mark.parametrize(
    ("pattern", "key", "matches"),
    [
        ("a.*.c", "a.b.c", True),
        ("a.*", "a.b.c", False),
        ("a.#", "a.b.c", True),
        ("a+", "aa", False),
    ],
)
def test_topic_patterns(pattern, key, matches):
    assert bool(re.match(topic_pattern(pattern), key)) == matches


def test_an_envelope_opens_to_the_message_that_was_wrapped():
    message = task_message("add", "1", ["é"], {"y": 2})
    opened = unwrap(json.dumps(wrap(message, "q")).encode())
    assert (opened.arguments, opened.headers) == ((["é"], {"y": 2}), message.headers)
    assert (opened.exchange, opened.routing_key) == ("", "q")


@pytest.mark.parametrize(
    "entry", [b"\xff", b"no", b"[]", b"null", b"{}", b'{"properties": {}, "body": 1}']
)
def test_a_broken_envelope_counts_against_the_implementation(entry):
    with pytest.raises(AssertionError):
        unwrap(entry)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("é", "é"),
        ("\x1b[2J\r", r"\x1b[2J\r"),
        ("a" * 2005, "a" * 2000 + " ... and 5 more characters"),
    ],
)
def test_output_is_shown_as_text(line, shown):
    assert printable(line) == shown
