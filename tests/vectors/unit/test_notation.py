"""Each form of the notation takes what it describes, and refuses what is close to that."""

import gzip
import math
import zlib
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.vectors.notation import build, differences

NEW_ID = {"$new_id": True}
NOON = {"$instant": "2060-01-02T12:00:00+00:00"}


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (1, [1, 1.0], [True, "1", 2, None]),
        (None, [None], [0, "", []]),
        ([1, 2], [[1, 2], (1, 2)], [[2, 1], [1], [1, 2, 3], {}]),
        ({}, [{}], [{"a": 1}, [], None]),
        ({"a": None}, [{"a": None}], [{}, {"a": None, "b": 1}]),
        ({"a": 1, "$other_keys": True}, [{"a": 1, "b": 2}], [{"b": 2}, {"a": 2}, None]),
        ({"a": {"$optional": 0}}, [{}, {"a": 0}], [{"a": None}, {"a": 1}]),
        ({"a": {"$absent": True}}, [{}], [{"a": None}]),
        ({"$one_of": [None, []]}, [None, []], [{}, [1]]),
        ({"$any": "integer"}, [3], [3.5, True, "3", {"$any": "integer"}]),
        ([NEW_ID, NEW_ID], [["a", "b"]], [["a", "a"], ["a", "task-1"], ["a", ""], ["a", 1]]),
        (
            NOON,
            ["2060-01-02T12:00:00Z", "2060-01-02T17:30:00.0004+05:30"],
            ["2060-01-02T12:00:00", "2060-01-02T12:00:00+01:00", "2060-01-02T12:00:00.001Z", None],
        ),
        ({"$json": [1]}, ["[1]", b"[ 1 ]"], ["[2]", "[1", [1], None]),
        ({"$base64": {"$bytes": "fbff"}}, ["+/8="], ["-_8=", "+/8", "AAA=", None]),
        ({"$integer": "9007199254740993"}, [2**53 + 1], [2**53, "9007199254740993"]),
        ({"$zlib": {"$json": 1}}, [zlib.compress(b"1")], [gzip.compress(b"1"), b"1", None]),
        ({"$integer": "2"}, [2], [2.0]),
        ({"$float": "2.0"}, [2.0], [2]),
        ({"$float": "NaN"}, [math.nan], [None, "NaN"]),
        ({"$decimal": "1.10"}, [Decimal("1.10")], [Decimal("1.1"), "1.10"]),
        ({"$date": "2060-01-02"}, [date(2060, 1, 2)], [datetime(2060, 1, 2), "2060-01-02"]),
    ],
)
def test_matching(expected, right, wrong):
    given = {"id": "task-1"}
    assert [each for each in right if differences(expected, each, given)] == []
    assert [each for each in wrong if not differences(expected, each, given)] == []


def test_an_input_is_built_from_the_inside_out():
    given = {"envelope": {"$json": {"body": {"$base64": {"$json": [2]}}}}, "raw": {"$bytes": "ff"}}
    assert build(given) == {"envelope": '{"body": "WzJd"}', "raw": b"\xff"}
