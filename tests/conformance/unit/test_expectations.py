"""A failed check, put into words."""

import ast
from datetime import UTC, datetime
from functools import reduce

import pytest

from celery_conform.bundled_files import CASES
from celery_conform.harness.planning import Case
from celery_conform.reports.expectations import Comparison, Expectation, from_assert, from_message
from celery_conform.reports.text import describe_failure
from celery_conform.reports.values import bytes_as_text, first_difference
from celery_conform.spec.requirements import Requirement

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("source", "failed", "expected", "seen"),
    [
        ('m.headers["x"] == y', ("==", None, (1, True)), 'the header "x" to be [1, true]', "null"),
        ("len(task.calls) == 1", ("==", 2, 1), "the number of the task's runs to be 1", "2"),
        ("exactly(a) == exactly(b)", ("==", "[2]", "[2.0]"), "a value to be [2.0]", "[2]"),
        (
            '"error" in p.ask()',
            ("in", "error", {}),
            'the adapter\'s answer to contain "error"',
            "{}",
        ),
        (
            "m.exchange in (a, b)",
            ("in", b"x", ("", None)),
            'the exchange to be one of ["", null]',
            '"x"',
        ),
        ("{1, 2} <= ids", ("<=", {1, 2}, {1}), "the task ids to include all of [1, 2]", "[1]"),
        (
            "a or c.at >= eta",
            (">=", NOON, 1),
            "the task's start time to be at least 1",
            '"2030-01-02T12:00:00+00:00"',
        ),
        ("a <= eta <= b", ("<=", 9, 5), "the ETA to lie between two limits", "9 is above 5"),
        (
            "ids == sorted(ids)",
            ("==", [2, 1], [1, 2]),
            "the task ids to be in ascending order",
            "[2, 1]",
        ),
        ("isinstance(id, str)", None, "the task id to be a string", "7"),
        ("not call.hung_up", None, "the task to be left running", "the task was stopped"),
        (
            "not any(t.calls for t in all)",
            None,
            "the task not to have run, in every instance",
            "the task ran",
        ),
        ('a != b, "two keys"', ("!=", 1, 1), "the message", "1"),
        ("a == b, key", ("==", 1, 2), "a value to be 2 (for the message)", "1"),
    ],
)
def test_an_assert_statement(source, failed, expected, seen):
    (statement,) = ast.parse(f"assert {source}").body
    found = from_assert(statement, "the message", failed and Comparison(*failed), {"id": 7})
    assert found == Expectation(expected, seen)


@pytest.mark.parametrize(
    ("message", "expected", "seen"),
    [
        ("waited 20 s in vain for a reply", "a reply", "that did not happen within 20 s"),
        ("waited for a reply, but the worker exited", "a reply", "the worker exited"),
        ("a field 'a', but it is {'b': None}", 'a field "a"', 'it is {"b": null}'),
        (
            "the task's id, but the library said: 'None'",
            "the task's id",
            "the library said: 'None'",
        ),
        ("only 2 messages", "only 2 messages", None),
    ],
)
def test_a_drivers_message(message, expected, seen):
    assert from_message(message) == Expectation(expected, seen)


@pytest.mark.parametrize(
    ("seen", "wanted", "difference"),
    [
        ({"a": [1, 2]}, {"a": [1, 2.0]}, "$.a[1] is 2, not 2.0"),
        ({"a": 1}, {"b": 1}, '$ lacks "b"'),
        ([[1]], [[]], "$[0] has a length of 1, not 0"),
    ],
)
def test_the_first_difference(seen, wanted, difference):
    assert first_difference(seen, wanted) == difference


def test_a_value_that_is_nested_very_deeply_does_not_stop_the_run():
    value = reduce(lambda inner, _: [inner], range(5000), [])
    (statement,) = ast.parse("assert a == b").body
    found = from_assert(statement, "", Comparison("==", ["long" * 50], value), {})
    assert found.expected == "a value to be (a value that is nested too deeply to show)"


def test_a_failure_quotes_its_requirement_without_links():
    sentence = "A worker MUST [end a task](#ending-a-task)."
    case = Case(
        "life.x", "redis", (Requirement("A-1", "worker", "core", None, "MUST", sentence, None),)
    )
    account = describe_failure(case, Expectation("an end"), [])
    assert "A-1 says:\n    A worker MUST end a task.\n" in account


def test_traffic_is_shown_as_text():
    body = '["é", "it\'s"]'
    assert bytes_as_text(f"with the body {body.encode()!r}") == f"with the body {body}"


def test_every_assert_in_the_cases_names_what_it_looks_at():
    nameless = []
    for path in sorted(CASES.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Assert):
                is_membership = any(
                    isinstance(each, ast.In | ast.NotIn) for each in getattr(node.test, "ops", ())
                )
                operator = "in" if is_membership else "=="
                found = from_assert(node, "words", Comparison(operator, 1, 2), {})
                if found is None or found.expected.startswith("a value "):
                    nameless.append(f"{path.name}:{node.lineno}")
    assert nameless == [], "give these a message, as docs/conformance.md describes"
