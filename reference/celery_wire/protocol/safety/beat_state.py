"""The state that beat stores on the broker (the spec's appendix, "Beat's state")."""

from typing import Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from celery_wire.errors import DecodeError

T = TypeVar("T")

# A record is dropped once no beat has had its entry for this many seconds.
RECORD_LIFETIME = 30 * 86_400


class EntryState(Struct, frozen=True):
    """How far beat has come with one periodic task."""

    # The schedule as text. It is only compared, to notice that the schedule has changed.
    schedule: str
    # The Unix time up to which every tick has been sent or skipped.
    last: float


class EntryId(Struct, frozen=True):
    """Beats whose entries agree in all of this share that entry's ticks."""

    name: str
    # A digest of what the entry sends, and where to.
    call: str
    schedule: str


class EntryRecord(Struct, frozen=True, omit_defaults=True):
    """What is stored for one EntryId, under its name."""

    # Empty in a record that comes from version 1.
    call: str
    schedule: str
    last: float
    # When a beat that has the entry last wrote the state.
    seen: int
    # The time of the latest tick that was sent.
    sent: float = 0


# By name. Apps of one name, and releases of one app, can each mean something else by that name.
BeatState = dict[str, list[EntryRecord]]


def record_of(state: BeatState, entry: EntryId) -> EntryRecord | None:
    for record in state.get(entry.name, ()):
        if record.call == entry.call and record.schedule == entry.schedule:
            return record
    return None


def entry_state(state: BeatState, entry: EntryId) -> EntryState | None:
    """How far the entry has come, or None if it is to count from now."""
    named = state.get(entry.name, [])
    # An entry whose call has changed keeps its rhythm, or each deploy would put its tick off.
    own = record_of(state, entry)
    lasts = [own.last] if own else [r.last for r in named if r.schedule == entry.schedule]
    if not lasts:
        return None
    # While a schedule is being changed, a tick that both schedules have is sent once.
    sent = [record.sent for record in named if record.call == entry.call]
    return EntryState(entry.schedule, max(lasts + sent))


def with_entry(
    state: BeatState, entry: EntryId, last: float, is_sent: bool, now: float
) -> list[EntryRecord]:
    """The records under the entry's name, once it has come as far as `last`."""
    own = record_of(state, entry)
    sent = last if is_sent else own.sent if own else 0
    others = [record for record in state.get(entry.name, ()) if record is not own]
    return [*others, EntryRecord(entry.call, entry.schedule, last, int(now), sent)]


def without_unused(state: BeatState, now: float) -> BeatState:
    return {
        name: kept
        for name, records in state.items()
        if (kept := [record for record in records if record.seen > now - RECORD_LIFETIME])
    }


class LockRecord(Struct, frozen=True):
    """Names the one beat that may run a Celery app's scheduler."""

    owner: str
    # It rises with each write of the owner's.
    renewal: int


class _Version1(Struct):
    """What release 0.1 stored. It knew an entry by its name alone."""

    version: Literal[1]
    entries: dict[str, EntryState]


class _Version2(Struct, omit_defaults=True):
    """The JSON object on the broker."""

    version: Literal[2]
    entries: BeatState
    lock: LockRecord | None = None


def write_beat_state(state: BeatState, lock: LockRecord | None = None) -> bytes:
    return msgspec.json.encode(_Version2(2, state, lock))


def read_lock(stored: bytes | None) -> LockRecord | None:
    return _decode(stored, _Version2).lock if stored else None


def read_beat_state(stored: bytes | None) -> BeatState:
    return _decode(stored, _Version2).entries if stored else {}


def with_version_1(state: BeatState, stored: bytes | None, now: float) -> BeatState:
    """The state, once it also counts the ticks that a state of version 1 has dealt with."""
    merged = dict(state)
    for name, old in _decode(stored, _Version1).entries.items() if stored else ():
        records = merged.get(name, [])
        if all(record.schedule != old.schedule for record in records):
            records = [*records, EntryRecord("", old.schedule, old.last, int(now))]
        merged[name] = [
            structs.replace(each, last=max(each.last, old.last))
            if each.schedule == old.schedule
            else each
            for each in records
        ]
    return merged


def _decode(stored: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(stored, type=kind)
    except msgspec.DecodeError as error:
        raise DecodeError(f"beat's state on the broker cannot be read: {error}") from None
