import sys
import types

import pytest

from celery_wire import RemoteError, TimeLimitExceeded
from celery_wire.protocol.exceptions import read_exception, write_exception


class Outer:
    class Nested(Exception):
        pass


class Picky(Exception):
    def __init__(self, *, code):
        super().__init__(code)


def record(module, name, *args):
    return {"exc_module": module, "exc_type": name, "exc_message": list(args)}


@pytest.mark.parametrize("error", [ValueError("a", 1), Outer.Nested(2), TimeLimitExceeded(3)])
def test_an_imported_class_comes_back_as_itself(error):
    back = read_exception(write_exception(error))
    assert (type(back), back.args) == (type(error), error.args)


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
