"""The worker's claims, arranged so that each question about them is quick to answer."""

import bisect
from collections.abc import Iterator
from operator import attrgetter

from celery_wire.protocol.safety.attempts import MessageKey
from celery_wire.worker.core.state import Claim, State

# A claim in one of these states has a place in the order of starts.
_QUEUED = frozenset((State.DECODING, State.CHECKING, State.RESERVED, State.MARKING, State.MARKED))
_NUMBER = attrgetter("number")


class ClaimIndex:
    """Every claim that is not settled: by state, by message, and in the order of starts."""

    def __init__(self) -> None:
        # Dicts serve as ordered sets.
        self.by_state: dict[State, dict[Claim, None]] = {state: {} for state in State}
        self.by_key: dict[MessageKey, Claim] = {}
        # What waits for the chosen pool, and what waits for the pool of `async def` tasks.
        self.queues: tuple[list[Claim], list[Claim]] = ([], [])

    def in_states(self, *states: State) -> list[Claim]:
        return sorted((claim for state in states for claim in self.by_state[state]), key=_NUMBER)

    def count(self, *states: State) -> int:
        return sum(len(self.by_state[state]) for state in states)

    def __iter__(self) -> Iterator[Claim]:
        return iter(self.in_states(*State))

    def move(self, claim: Claim, state: State) -> None:
        before, claim.state = claim.state, state
        self.by_state[before].pop(claim, None)
        if state is not State.SETTLED:
            self.by_state[state][claim] = None
        elif claim.key and self.by_key.get(claim.key) is claim:
            del self.by_key[claim.key]
        if (before in _QUEUED) == (is_queued := state in _QUEUED):
            return
        queue = self.queues[claim.is_async]
        if not is_queued:
            queue.remove(claim)
        elif not queue or queue[-1].number < claim.number:
            queue.append(claim)
        else:
            bisect.insort(queue, claim, key=_NUMBER)
