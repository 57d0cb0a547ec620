"""The state that beat stores on the broker (spec chapter 11, "Beat's state")."""

from typing import Literal

import msgspec
from msgspec import Struct

from celery_wire.errors import DecodeError


class EntryState(Struct, frozen=True):
    """How far beat has come with one periodic task."""

    # The schedule as text. It is only compared, to notice that the schedule has changed.
    schedule: str
    # The Unix time up to which every tick has been sent or skipped.
    last: float


# By the name of the entry.
BeatState = dict[str, EntryState]


class _Stored(Struct):
    """The JSON object on the broker."""

    version: Literal[1]
    entries: BeatState


def write_beat_state(state: BeatState) -> bytes:
    return msgspec.json.encode(_Stored(1, state))


def read_beat_state(stored: bytes | None) -> BeatState:
    try:
        return msgspec.json.decode(stored, type=_Stored).entries if stored else {}
    except msgspec.DecodeError as error:
        raise DecodeError(f"beat's state on the broker cannot be read: {error}") from None
