"""Keeps a forked child from using the connections of its parent."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process creates for itself on first use, and shares between its threads.

    A child keeps its parent's value and never uses it. If the child dropped the value, a finalizer
    could close a connection that the parent still needs.
    """

    def __init__(self, create: Callable[[], T]) -> None:
        """`create` must not connect: if two threads call it at once, one value is discarded."""
        self._create = create
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._values:
            self._values.setdefault(pid, self._create())
        return self._values[pid]
