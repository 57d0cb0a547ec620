"""Carrying out effects, one step at a time, so that an outage resumes where it struck."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from msgspec import Struct

from celery_wire.backends import Backend
from celery_wire.backends.base import Chords, Joined
from celery_wire.brokers import Broker
from celery_wire.errors import ChordError
from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Send
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.chords import ChordClaim, ChordPart, ChordSize
from celery_wire.protocol.workflows.effects import Effects
from celery_wire.protocol.workflows.outcomes import Outcomes


class Store(Struct, frozen=True):
    records: Sequence[Record]


class OpenChords(Struct, frozen=True):
    sizes: Sequence[ChordSize]
    anew: bool


class Publish(Struct, frozen=True):
    sends: Sequence[Send]
    # If these are a chord's body, the chord that must fail when they are refused.
    body_of: ChordPart | None = None


class CloseChord(Struct, frozen=True):
    group_id: str


class Call(Struct):
    """It may block for long, so it runs in a thread while the worker goes on."""

    function: Callable[[], None]
    running: Future[None] | None = None


Errand = Store | OpenChords | Publish | ChordPart | CloseChord | Call

_CALL_PATIENCE = 0.05


def errands_of(effects: Effects, body_of: ChordPart | None = None) -> deque[Errand]:
    errands: deque[Errand] = deque()
    if effects.records:
        errands.append(Store(effects.records))
    if effects.sizes:
        errands.append(OpenChords(effects.sizes, anew=not effects.again))
    if effects.sends:
        errands.append(Publish(effects.sends, body_of))
    errands.extend(effects.parts)
    errands.extend(map(Call, effects.calls))
    return errands


class Runner:
    def __init__(self, broker: Broker, backend: Backend | None, endings: Outcomes) -> None:
        self._broker = broker
        self._backend = backend
        self._endings = endings
        self._thread = ThreadPoolExecutor(1, "endings")

    def store(self, errands: Sequence[Store]) -> None:
        if self._backend:
            self._backend.store([record for errand in errands for record in errand.records])

    def run(self, errand: Errand, now: float) -> Sequence[Errand] | None:
        """Returns the errands that take its place, or None if it must be tried again shortly."""
        match errand:
            case Store():
                self.store([errand])
            case OpenChords(sizes, anew):
                self._chords.open(sizes, anew)
            case Publish(sends):
                self._broker.publish(sends)
            case CloseChord(group_id):
                self._chords.close(group_id)
            case ChordPart():
                return self._join(errand, now)
            case Call():
                return self._call(errand)
        return ()

    def in_place_of_refused(
        self, errand: Errand, error: Exception, now: float
    ) -> Sequence[Errand] | None:
        if not (isinstance(errand, Publish) and errand.body_of):
            return None
        failure = ChordError(f"Callback error: {brief(error)}")
        return errands_of(self._endings.chord_failed(errand.body_of, failure, now))

    @property
    def _chords(self) -> Chords:
        assert self._backend
        assert self._backend.chords
        return self._backend.chords

    def _call(self, call: Call) -> Sequence[Errand] | None:
        if call.running is None:
            call.running = self._thread.submit(call.function)
            wait([call.running], _CALL_PATIENCE)
        if not call.running.done():
            return None
        ended, call.running = call.running, None
        ended.result()
        return ()

    def _join(self, part: ChordPart, now: float) -> Sequence[Errand] | None:
        joined = self._chords.join(part)
        if isinstance(joined, ChordClaim):
            effects = self._endings.chord_complete(part, joined, now)
            body_of = None if effects.records else part
            return [*errands_of(effects, body_of), CloseChord(part.group_id)]
        # Whoever holds the claim may die with it. Then it lapses, and falls to us.
        return None if joined is Joined.CONTESTED else ()
