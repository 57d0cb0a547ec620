"""What must be stored and sent before a message is settled."""

from collections.abc import Callable

from msgspec import Struct

from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Send
from celery_wire.protocol.workflows.chords import ChordPart, ChordSize


class Effects(Struct, frozen=True):
    """What must be done, in this order, before a message is let go."""

    records: tuple[Record, ...] = ()
    sizes: tuple[ChordSize, ...] = ()
    sends: tuple[Send, ...] = ()
    parts: tuple[ChordPart, ...] = ()
    # Whether all this may have been done once already.
    again: bool = False
    # What only a Celery app's own code can do.
    calls: tuple[Callable[[], None], ...] = ()

    def __add__(self, other: "Effects") -> "Effects":
        return Effects(
            self.records + other.records,
            self.sizes + other.sizes,
            self.sends + other.sends,
            self.parts + other.parts,
            self.again or other.again,
            self.calls + other.calls,
        )
