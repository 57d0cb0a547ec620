"""Only one at-most-once task of a batch is marked ahead of its start."""

import pytest

from celery_wire.protocol.message import Delivery, Message
from celery_wire.worker.core.batches import Marking, next_batch
from celery_wire.worker.core.state import Claim, State


def claim(letter):
    """`l` is acknowledged late. The others are at most once: `M`arked, `u`nmarked, un`d`one."""
    state = State.MARKED if letter == "M" else State.RESERVED
    terms = {"at_most_once": letter != "l", "was_marked": letter in "Md"}
    return Claim(Delivery(Message(b""), "celery"), 0, 0.0, state, **terms)


@pytest.mark.parametrize(
    ("queue", "never", "beforehand", "by_process"),
    [
        ("lll", 3, 3, 3),
        ("uuu", 0, 0, 0),
        ("Muuu", 0, 1, 4),
        ("MMMM", 0, 2, 1),
        ("lMlM", 1, 3, 1),
        ("luud", 1, 1, 3),
    ],
)
def test_the_size_of_the_next_batch(queue, never, beforehand, by_process):
    sizes = [len(next_batch(map(claim, queue), marking, lambda _: True)) for marking in Marking]
    assert sizes == [never, beforehand, by_process]
