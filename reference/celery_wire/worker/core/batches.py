"""Which claims can be sent to one pool process together.

A crash may fail at most one at-most-once task for each process, beyond those that have started. So
only one task of a batch is marked ahead of its start at any time (SAFE-008).
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from celery_wire.worker.core.state import Claim, State

# Bytes. Sending a batch of larger messages would take longer than running it.
_LARGEST = 2**14


class Marking(Enum):
    """How an at-most-once task gets marked if it is not the first of its batch."""

    # It cannot be in a batch.
    NEVER = auto()
    # Beforehand, so there can be only one.
    BEFOREHAND = auto()
    # By the pool process, while that runs the task before it.
    BY_PROCESS = auto()


def next_batch(
    queue: Iterable[Claim], marking: Marking, may_start: Callable[[Claim], bool]
) -> list[Claim]:
    """`may_start` says whether a claim lacks nothing but, perhaps, its mark."""
    batch: list[Claim] = []
    has_marked_follower = False
    for claim in queue:
        is_marked = claim.state is State.MARKED
        if claim.run_isolated or claim.process_deaths or claim.delivery.size > _LARGEST:
            break
        if claim.at_most_once:
            if not batch or marking is Marking.BEFOREHAND:
                fits = is_marked and not has_marked_follower
            else:
                # A request to undo an earlier mark could overtake the process's own.
                fits = not claim.was_marked
            if marking is Marking.NEVER or not fits:
                break
        if not may_start(claim):
            break
        has_marked_follower |= is_marked and bool(batch)
        batch.append(claim)
    return batch
