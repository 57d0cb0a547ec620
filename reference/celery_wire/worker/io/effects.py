"""Carrying out effects one step at a time, so that after an outage no earlier step is repeated."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import time
from typing import TypeVar

from celery_wire.backends.nonblocking import AsyncChords, AsyncResults, Joined, Publish
from celery_wire.brokers.nonblocking import Offload
from celery_wire.errors import ChordError, WorkerLostError
from celery_wire.protocol import encoding
from celery_wire.protocol.text import brief
from celery_wire.protocol.workflows.chords import ChordPart
from celery_wire.protocol.workflows.effects import Effects, unpack
from celery_wire.protocol.workflows.outcomes import Outcomes
from celery_wire.worker.io.retry import Refused, Retry

T = TypeVar("T")

_CONTESTED_PAUSE = 0.5


class EffectRunner:
    """Stores results, opens chords, publishes and joins chords, for many claims at once."""

    def __init__(
        self,
        outcomes: Outcomes,
        results: AsyncResults,
        chords: AsyncChords | None,
        publish: Publish,
        offload: Offload,
        retry: Retry,
    ) -> None:
        self._outcomes = outcomes
        self._results = results
        self._chords = chords
        self._publish = publish
        self._offload = offload
        self._retry = retry

    async def run(self, effects: Effects, skip_refused: bool = False) -> None:
        """Raises Refused, unless a step that is refused is to be skipped."""
        for step in self._steps(effects):
            try:
                await step()
            except Refused:
                if not skip_refused:
                    raise

    async def compute(self, function: Callable[[], T], is_small: bool) -> T:
        """Call a function that decodes something. Raises WorkerLostError if that kills it."""
        return function() if is_small else await self._offload(function)

    async def compute_effects(self, function: Callable[[], Effects], is_small: bool) -> Effects:
        return await self.compute(lambda: function().packed(), is_small)

    async def _publish_packed(self, lot: bytes) -> None:
        await self._publish(unpack(lot))

    def _steps(self, effects: Effects) -> list[Callable[[], Awaitable[None]]]:
        writes: list[Callable[[], Awaitable[None]]] = []
        if effects.records:
            writes.append(partial(self._results.store, effects.records))
        if effects.sizes and self._chords:
            writes.append(partial(self._chords.open_chords, effects.sizes, not effects.again))
        if effects.sends:
            writes.append(partial(self._publish, effects.sends))
        writes += [partial(self._publish_packed, lot) for lot in effects.packed_sends]
        joins = [partial(self._join, part) for part in effects.parts]
        return [*(partial(self._retry, write) for write in writes), *joins]

    async def _join(self, part: ChordPart) -> None:
        chords = self._chords
        assert chords
        # The worker that has claimed the body may die with it. Its claim then lapses (FLOW-028).
        while (joined := await self._retry(partial(chords.join_chord, part))) is Joined.CONTESTED:
            await asyncio.sleep(_CONTESTED_PAUSE)
        if joined is Joined.CLAIMED:
            await self._send_body(chords, part)
            await self._retry(partial(chords.close_chord, part.group_id))

    async def _send_body(self, chords: AsyncChords, part: ChordPart) -> None:
        claim = await self._retry(partial(chords.read_chord, part.group_id))
        has_small_body = len(part.body) <= encoding.SMALL_BODY
        try:
            complete = partial(self._outcomes.chord_complete, part, claim, time())
            effects = await self.compute_effects(complete, claim.is_small and has_small_body)
            if not effects.records:  # No member has failed, so these effects send the body.
                return await self.run(effects)
        except (Refused, WorkerLostError) as error:
            cause = error.error if isinstance(error, Refused) else error
            failure = ChordError(f"Callback error: {brief(cause)}")
            fail = partial(self._outcomes.chord_failed, part, failure, time())
            effects = await self._retry(partial(self.compute_effects, fail, has_small_body))
        return await self.run(effects)
