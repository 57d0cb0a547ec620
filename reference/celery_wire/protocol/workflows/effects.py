"""What must be stored and sent before a message is settled."""

import pickle
import zlib
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from celery_wire.protocol.results import Record
from celery_wire.protocol.routing import Send
from celery_wire.protocol.workflows.chords import ChordPart, ChordSize

# Messages are packed and published in lots of about this many bytes.
_LOT_SIZE = 2**18


class Effects(Struct, frozen=True):
    """Results to store, chords to open, messages to send and chords to join, in that order."""

    records: tuple[Record, ...] = ()
    sizes: tuple[ChordSize, ...] = ()
    sends: tuple[Send, ...] = ()
    parts: tuple[ChordPart, ...] = ()
    # Whether all this may have been done once already.
    again: bool = False
    # Messages that follow `sends`. Only `packed` puts any here, and `unpack` reads them.
    packed_sends: tuple[bytes, ...] = ()

    def __add__(self, other: "Effects") -> "Effects":
        return Effects(
            self.records + other.records,
            self.sizes + other.sizes,
            self.sends + other.sends,
            self.parts + other.parts,
            self.again or other.again,
        )

    def packed(self) -> "Effects":
        """For the worker's main process, which could not hold a great many messages as objects."""
        if len(self.sends) < 2:
            return self
        first, *rest = _in_lots(self.sends)
        packed = tuple(zlib.compress(pickle.dumps(lot), 1) for lot in rest)
        return structs.replace(self, sends=tuple(first), packed_sends=packed)


def unpack(lot: bytes) -> list[Send]:
    return list(pickle.loads(zlib.decompress(lot)))


def _in_lots(sends: Sequence[Send]) -> Iterator[list[Send]]:
    lot, size = [], 0
    for send in sends:
        lot.append(send)
        size += len(send.message.body) + len(repr(send.message.headers))
        if size >= _LOT_SIZE:
            yield lot
            lot, size = [], 0
    if lot:
        yield lot
