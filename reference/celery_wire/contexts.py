"""`contextmanager`, for the blocks that a task's exception passes through.

That of `contextlib` assigns to the exception's `__traceback__`. A frozen dataclass refuses that,
and the task would fail with the refusal in place of its own exception.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


class _Context(Generic[T]):
    __slots__ = ("_generator",)

    def __init__(self, generator: Generator[T, None, None]) -> None:
        self._generator = generator

    def __enter__(self) -> T:
        return next(self._generator)

    def __exit__(self, _: Any, error: BaseException | None, trace: TracebackType | None) -> bool:
        if error is None:
            next(self._generator, None)
            return False
        try:
            self._generator.throw(error)
        except StopIteration as stop:
            return stop is not error
        except BaseException as raised:
            # A generator turns a StopIteration into a RuntimeError.
            was_wrapped = isinstance(error, StopIteration) and type(raised) is RuntimeError
            if not (raised is error or (was_wrapped and raised.__cause__ is error)):
                raise
            error.with_traceback(trace)
        return False


def contextmanager(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    @functools.wraps(function)
    def enter(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return _Context(cast(Generator[T, None, None], function(*args, **kwargs)))

    return enter
