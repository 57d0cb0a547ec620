"""Sharing one reading of the broker between all the browsers that want it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A mapping that drops what was put least recently, beyond its size. It has no lock."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[K, V] = OrderedDict()
        self.get, self.values = self._items.get, self._items.values

    def put(self, key: K, value: V) -> None:
        self._items[key] = value
        self._items.move_to_end(key)
        if len(self._items) > self._size:
            self._items.popitem(last=False)


@dataclass
class _Slot:
    version: object = field(default_factory=object)
    value: Any = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cache:
    """Threads that want the same thing at once wait for the first of them to read it."""

    def __init__(self) -> None:
        self._slots: Recent[Hashable, _Slot] = Recent(100)
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, read: Callable[[], V]) -> V:
        """Call `read` unless the value was last read for an equal `version`."""
        with self._lock:
            self._slots.put(key, slot := self._slots.get(key) or _Slot())
        with slot.lock:
            if slot.version != version:
                slot.value, slot.version = read(), version
            value: V = slot.value
            return value
