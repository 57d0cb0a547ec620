"""Waiting on an event loop. asyncio is slow to import, so only those who await import it."""

import math
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1


async def in_thread(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    import asyncio

    return await asyncio.to_thread(function, *args, **kwargs)


async def until_ready(is_ready: Callable[[], bool], timeout: float | None) -> None:
    """Looks now and then, since a thread for each waiter would soon use up the threads."""
    import asyncio

    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    pause, was_reached = _FIRST_PAUSE, False
    while True:
        try:
            if await in_thread(is_ready):
                return
            was_reached = True
        except ConnectionError:
            if not was_reached:
                raise
        if (remaining := deadline - time.monotonic()) <= 0:
            return
        await asyncio.sleep(min(pause, remaining))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
