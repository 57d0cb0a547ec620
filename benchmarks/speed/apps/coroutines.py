"""Sending from many coroutines at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable

COROUTINES = 100


async def rate_of_coroutines(send: Callable[[], Awaitable[object]], count: int) -> float:
    """Each coroutine awaits one send after the other."""
    each = max(count // COROUTINES, 1)

    async def send_in_turn(times: int) -> None:
        for _ in range(times):
            await send()

    # Connecting is not what is measured.
    await asyncio.gather(*(send_in_turn(1) for _ in range(COROUTINES)))
    started = time.perf_counter()
    await asyncio.gather(*(send_in_turn(each) for _ in range(COROUTINES)))
    return each * COROUTINES / (time.perf_counter() - started)
