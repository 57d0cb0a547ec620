"""The last hour's figures, for the charts. It does no I/O and reads no clock."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

LENGTH = 3600
_STEP = 5
# A step is shown once the heartbeats that report on it have had this long to arrive.
_LAG = 2.5
_MOST_POINTS = 180


class Reading(Struct, frozen=True):
    """What one poll of the broker adds."""

    ready: int
    parked: int
    oldest: float | None
    # Whether any worker reports these, or there is no worker.
    knows_starts: bool
    knows_failures: bool


class Point(Struct, frozen=True):
    """None stands for what is not known, and leaves a gap in its chart."""

    time: int
    # A second.
    started: float | None
    # A minute.
    failed: float | None
    ready: float | None
    parked: float | None
    longest_wait: float | None
    oldest: float | None


@dataclass
class _Step:
    started: float = 0
    failed: float = 0
    longest_wait: float | None = None
    reading: Reading | None = None


class History:
    """Figures in steps of five seconds. Any thread may use it."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}
        self._lock = threading.Lock()

    def count(self, start: float, end: float, started: float = 0, failed: float = 0) -> None:
        """Spread these evenly over the time, or a steady rate would beat against the steps."""
        start = min(start, end - 0.001)
        with self._lock:
            for number in range(_number(max(start, end - LENGTH)), _number(end) + 1):
                overlap = min(end, (number + 1) * _STEP) - max(start, number * _STEP)
                step = self._step(number)
                step.started += started * overlap / (end - start)
                step.failed += failed * overlap / (end - start)

    def waited(self, now: float, seconds: float) -> None:
        with self._lock:
            step = self._step(_number(now))
            step.longest_wait = max(step.longest_wait or 0, seconds)

    def record(self, start: float, end: float, reading: Reading) -> None:
        """It stands for each step that has begun since the poll at `start`."""
        with self._lock:
            for number in range(_number(max(start, end - LENGTH)) + 1, _number(end) + 1):
                self._step(number).reading = reading

    def points(self, now: float, seconds: int) -> list[Point]:
        """Oldest first, from the first reading in those seconds."""
        size = -(-seconds // (_STEP * _MOST_POINTS))
        with self._lock:
            numbers = range(_number(now - seconds), _number(now - _LAG))
            steps = [(number, self._steps.get(number) or _Step()) for number in numbers]
        known = itertools.dropwhile(lambda each: not each[1].reading, steps)
        return [
            _point(number * size * _STEP, [step for _, step in together])
            for number, together in itertools.groupby(known, lambda each: each[0] // size)
        ]

    def latest(self, now: float) -> Point:
        """The last half minute as one point."""
        with self._lock:
            numbers = range(_number(now - _LAG - 30), _number(now - _LAG))
            return _point(int(now), [self._steps.get(number) or _Step() for number in numbers])

    def _step(self, number: int) -> _Step:
        if number not in self._steps:
            oldest = number - LENGTH // _STEP
            self._steps = {n: step for n, step in self._steps.items() if n >= oldest}
        return self._steps.setdefault(number, _Step())


def _number(moment: float) -> int:
    return int(moment // _STEP)


def _point(moment: int, steps: Sequence[_Step]) -> Point:
    read = [(step, step.reading) for step in steps if step.reading]
    return Point(
        moment,
        _mean([step.started / _STEP for step, reading in read if reading.knows_starts]),
        _mean([step.failed * 60 / _STEP for step, reading in read if reading.knows_failures]),
        _most(reading.ready for _, reading in read),
        _most(reading.parked for _, reading in read),
        _most(step.longest_wait for step, _ in read),
        _most(reading.oldest for _, reading in read),
    )


def _mean(values: Sequence[float]) -> float | None:
    return round(sum(values) / len(values), 3) if values else None


def _most(values: Iterable[float | None]) -> float | None:
    return max((round(value, 3) for value in values if value is not None), default=None)
