import enum
import json
import sys
import types
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

from celery_wire import RemoteError, TimeLimitExceeded
from celery_wire.protocol import encoding
from celery_wire.protocol.exceptions import read_exception, write_exception, write_failure


class Outer:
    class Nested(Exception):
        pass


class Picky(Exception):
    def __init__(self, *, code):
        super().__init__(code)


class Slotted(Exception):
    __slots__ = ("code", "unset")


class Allocates(Exception):
    def __new__(cls, text, code):
        return super().__new__(cls, text)

    def __init__(self, text, code):
        super().__init__(text)


class Refused(OSError):
    def __init__(self, host):
        super().__init__(111, f"{host} refuses")


def record(module, name, *args):
    return {"exc_module": module, "exc_type": name, "exc_message": list(args)}


@pytest.mark.parametrize("error", [ValueError("a", 1), Outer.Nested(2), TimeLimitExceeded(3)])
def test_an_imported_class_comes_back_as_itself(error):
    back = read_exception(write_exception(error))
    assert (type(back), back.args) == (type(error), error.args)


@pytest.mark.parametrize(
    "error", [ValueError("a"), Outer.Nested(), Slotted("a"), Allocates("a", 1), Refused("a")]
)
def test_an_attribute_comes_back_whatever_the_class(error):
    error.code = 5
    back = read_exception(write_exception(error))
    assert (type(back), str(back), back.code) == (type(error), str(error), 5)


@pytest.mark.parametrize("name", ["a.txt", Path("a.txt")])
def test_an_os_error_keeps_its_file_name(name):
    back = read_exception(write_exception(FileNotFoundError(2, "No such file", name)))
    assert (type(back), str(back)) == (FileNotFoundError, "[Errno 2] No such file: 'a.txt'")


def test_a_group_comes_back_with_its_members():
    error = ExceptionGroup("outer", [ValueError(1), ExceptionGroup("inner", [Picky(code=2)])])
    assert repr(read_exception(write_exception(error))) == repr(error)


@pytest.fixture
def invalid():
    with pytest.raises(pydantic.ValidationError) as raised:
        pydantic.TypeAdapter(dict[str, list[int]]).validate_python({"{a}": [1, "b"], "c": 2})
    return raised.value


def test_a_validation_error_comes_back_with_its_errors(invalid):
    back = read_exception(json.loads(json.dumps(write_exception(invalid))))
    fields = {"include_url": False, "include_input": False}
    assert (type(back), back.title) == (pydantic.ValidationError, invalid.title)
    assert back.errors(**fields) == invalid.errors(**fields)


def test_a_validation_error_without_its_attributes_keeps_its_class_and_message(invalid):
    back = read_exception(write_exception(invalid) | {"exc_attributes": {}})
    assert type(back) is pydantic.ValidationError
    assert [each["msg"] for each in back.errors()] == [str(invalid)]


def test_a_validation_error_that_celery_stored_is_not_one_of_no_errors():
    kind = pydantic.ValidationError
    record = {"exc_type": kind.__name__, "exc_module": kind.__module__, "exc_message": []}
    (error,) = read_exception(record).errors()
    assert error["msg"] == "the worker did not store the details"


def test_our_errors_go_by_celerys_names():
    assert write_exception(TimeLimitExceeded(3)) == record(
        "billiard.exceptions", "TimeLimitExceeded", 3
    )


def test_an_argument_that_cannot_be_written_becomes_its_repr():
    assert write_exception(KeyError({1}, 2))["exc_message"] == ["{1}", 2]


@pytest.mark.parametrize(
    "stored",
    [
        record("builtins", "print", "called"),
        record("builtins", "dict"),
        record("builtins", "SystemExit", 1),
        record("this", "Zen"),
        record(__name__, "Picky", 1),
    ],
    ids=lambda stored: stored["exc_type"],
)
def test_anything_else_is_a_remote_error_and_nothing_is_run(stored, capsys):
    error = read_exception(stored)
    assert type(error) is RemoteError
    assert write_exception(error) == stored
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""


def test_a_lazy_module_is_not_woken(monkeypatch):
    asked = []
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = asked.append
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    assert type(read_exception(record("lazy", "Error"))) is RemoteError
    assert asked == []


class Reason(enum.Enum):
    EXPIRED = "expired"


class Card(NamedTuple):
    digits: tuple[int, int]
    reason: Reason


def through(error, serializer="json"):
    written = encoding.dumps(write_exception(error, serializer), serializer)
    return encoding.loads(written, serializer, encoding.Limits())


@pytest.mark.parametrize("serializer", ["json", "msgpack"])
@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Reason.EXPIRED, "expired"),
        (HTTPStatus.NOT_FOUND, 404),
        ((1, (), [2]), [1, [], [2]]),
        ({"a": [Card((4, 2), Reason.EXPIRED)]}, {"a": [[[4, 2], "expired"]]}),
    ],
)
def test_tuples_and_enums_are_plain_on_the_wire_and_come_back(value, plain, serializer):
    error = KeyError(value)
    error.detail = value
    stored = through(error, serializer)
    assert (stored["exc_message"], stored["exc_attributes"]) == ([plain], {"detail": plain})
    (member,) = read_exception(through(ExceptionGroup("all", [error]), serializer)).exceptions
    for back in (read_exception(stored), member):
        assert repr((back.args, back.detail)) == repr(((value,), value))


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ({"module": "this", "type": "Zen", "member": "A"}, ["a"]),
        ({"module": __name__, "type": "Reason", "member": "GONE"}, ["a"]),
        ({"module": "builtins", "type": "print", "member": "A"}, ["a"]),
        ({"module": "builtins", "type": "print"}, ("a",)),
        ({"module": __name__, "type": "Card"}, ("a",)),
        ({"module": []}, ["a"]),
    ],
)
def test_a_type_that_the_reader_lacks_leaves_a_plain_value(note, expected, capsys):
    notes = [note | {"path": ["exc_message", "0"]}]
    back = read_exception(record("builtins", "KeyError", ["a"]) | {"exc_python_types": notes})
    assert repr(back) == repr(KeyError(expected))
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""


def test_the_types_are_the_first_thing_to_go_from_a_failure_that_is_too_large():
    def write(exception, _, limits):
        return encoding.dumps(exception, "json", limits)

    error = write_exception(KeyError([(1, 2)] * 50))
    written = write_failure(write, error, None, encoding.Limits(size=1000))
    assert json.loads(written) == record("builtins", "KeyError", [[1, 2]] * 50)


def test_an_import_error_keeps_the_name_of_its_module():
    assert read_exception(through(ModuleNotFoundError("no shop", name="shop"))).name == "shop"
