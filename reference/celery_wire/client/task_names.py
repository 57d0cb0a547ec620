"""Refusing a second function under a task's name, which would silently run in the first's place."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from celery_wire.errors import ConfigurationError


class _Definition(NamedTuple):
    # With the functions that it closes over, as a decorator without `wraps` hides only those.
    name: str
    module: str
    file: str
    line: int
    # The module's spec, which is another object after a reload, and None in an interactive session.
    imported_as: object
    # What tells the functions of one factory apart: the values that each was made with.
    captured: tuple[object, ...] = ()
    # The spec of the module whose import has called that factory.
    made_by: Any = None

    def __str__(self) -> str:
        return f"{self.name} ({self.file}, line {self.line})"


class TaskNames:
    """A function may be defined again: after a reload, or when a script is also imported."""

    def __init__(self) -> None:
        self._taken: dict[str, _Definition] = {}

    def take(self, name: str, function: Callable[..., Any]) -> None:
        new = _definition(function)
        old = self._taken.get(name, new)
        is_again = old.name == new.name and (old.module == new.module or old.file == new.file)
        is_one_import = old.imported_as is not None and old.imported_as is new.imported_as
        is_built_in = name.startswith("celery.")
        if not is_built_in and (not is_again or (is_one_import and not _is_same(old, new))):
            raise ConfigurationError(
                f"the task name {name} is taken by {old}, so {new} needs another: give it name="
            )
        self._taken[name] = new


def _is_same(old: _Definition, new: _Definition) -> bool:
    if old.line != new.line:
        return False
    first, second = old.made_by, new.made_by
    is_reload = first and second and first is not second and first.name == second.name
    with suppress(Exception):  # Some values, such as arrays, cannot be compared.
        return bool(is_reload) or old.captured == new.captured
    return False


def _module_being_imported() -> object:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame and frame.f_globals.get("__spec__")


def _definition(function: Callable[..., Any], *captured: object) -> _Definition:
    original = inspect.unwrap(function)
    if inspect.ismethod(original):
        return _definition(original.__func__, *captured, original.__self__)
    if isinstance(original, functools.partial):
        return _definition(original.func, *captured, original.args, original.keywords)
    if not inspect.isfunction(original):
        return _Definition(type(original).__name__, "", "", 0, None)
    names = [original.__qualname__]
    captured += original.__defaults__, original.__kwdefaults__
    for cell in original.__closure__ or ():
        with suppress(ValueError):  # The cell is still empty.
            if inspect.isfunction(cell.cell_contents):
                names.append(cell.cell_contents.__qualname__)
            else:
                captured += (cell.cell_contents,)
    code, spec = original.__code__, original.__globals__.get("__spec__")
    file = os.path.abspath(code.co_filename)
    place = original.__module__, file, code.co_firstlineno
    return _Definition(" of ".join(names), *place, spec, captured, _module_being_imported())
