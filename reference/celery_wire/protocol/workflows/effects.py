"""What must be stored and sent before a message is settled."""

from msgspec import Struct

from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Send
from celery_wire.protocol.workflows.chords import ChordPart, ChordSize


class Effects(Struct, frozen=True):
    """Results to store, chords to open, messages to send and chords to join, in that order."""

    records: tuple[Record, ...] = ()
    sizes: tuple[ChordSize, ...] = ()
    sends: tuple[Send, ...] = ()
    parts: tuple[ChordPart, ...] = ()
    # Whether all this may have been done once already.
    again: bool = False

    def __add__(self, other: "Effects") -> "Effects":
        return Effects(
            self.records + other.records,
            self.sizes + other.sizes,
            self.sends + other.sends,
            self.parts + other.parts,
            self.again or other.again,
        )
