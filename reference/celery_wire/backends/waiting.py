"""The loop that waits for a task's final state, shared by the backends and the client."""

import time
from collections.abc import Callable

from celery_wire.deadline import Deadline
from celery_wire.protocol.results import Result
from celery_wire.protocol.times import Duration

_POLL_INTERVAL = 0.1


def wait_until_ready(next_state: Callable[[float], Result], timeout: Duration | None) -> Result:
    """The final state, or the latest state when `timeout` has passed (RESULT-014, RESULT-026).

    `next_state(seconds)` waits at most that long for a change, and returns the latest state. The
    last call before giving up is made with 0 seconds.
    """
    deadline = Deadline(timeout)
    while True:
        remaining = deadline.remaining
        result = next_state(remaining)
        if result.ready or not remaining:
            return result


def poll_until_ready(read: Callable[[], Result], timeout: float) -> Result:
    """Wait in the same way on a store that does not announce changes."""

    def read_and_pause(seconds: float) -> Result:
        if not (result := read()).ready:
            time.sleep(min(seconds, _POLL_INTERVAL))
        return result

    return wait_until_ready(read_and_pause, timeout)
