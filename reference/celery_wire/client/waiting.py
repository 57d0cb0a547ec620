"""Waiting for a result through an outage of the backend, and blocking calls in a coroutine.

asyncio is slow to import, so only the coroutine imports it.
"""

import math
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from celery_wire.backends import Backend
from celery_wire.backends.waiting import wait_until_ready
from celery_wire.errors import BackendUnavailable, BrokerUnavailable
from celery_wire.protocol.results import Result
from celery_wire.protocol.times import Duration

P = ParamSpec("P")
R = TypeVar("R")

# Some workers store a result without publishing it, so the store is read again this often.
_REREAD_INTERVAL = 1.0
_RECONNECT_PAUSE = 0.2


def wait_for_result(backend: Backend, task_id: str, timeout: Duration | None) -> Result:
    """The task's final state. Raises TimeoutError if it has none after `timeout` seconds.

    A backend that has not answered yet is tried twice before its error is raised. Once it has
    answered, it is tried until the timeout.
    """
    failures_allowed: float = 1

    def next_state(seconds: float) -> Result:
        nonlocal failures_allowed
        try:
            result = backend.wait(task_id, min(seconds, _REREAD_INTERVAL))
        except (BackendUnavailable, BrokerUnavailable):
            failures_allowed -= 1
            if failures_allowed < 0 or not seconds:
                raise
            time.sleep(min(seconds, _RECONNECT_PAUSE))
            return Result(task_id)
        failures_allowed = math.inf
        return result

    if not (result := wait_until_ready(next_state, timeout)).ready:
        raise TimeoutError(f"task {task_id} is still {result.status}, and time is up")
    return result


async def in_thread(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a blocking function without blocking the event loop."""
    import asyncio

    return await asyncio.to_thread(function, *args, **kwargs)
