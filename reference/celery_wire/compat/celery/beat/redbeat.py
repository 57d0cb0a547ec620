"""RedBeat's own lock, which keeps our beats and Celery's from running RedBeat at the same time."""

import sys
from contextlib import suppress
from typing import Any

from redis.exceptions import LockError

from celery_wire.beat.lock import LAPSE_SECONDS


class RedBeatLock:
    """Takes the lock over from a scheduler that has not had `beat_init` yet.

    RedBeat would wait for it within that signal, and by default a beat that is killed would keep
    it for 25 minutes.
    """

    def __init__(self, scheduler: Any) -> None:
        client = sys.modules["redbeat.schedulers"].get_redis(scheduler.app)
        self._lock = client.lock(scheduler.lock_key, timeout=LAPSE_SECONDS, thread_local=False)
        scheduler.lock_key = None

    def acquire(self) -> bool:
        """Take the lock or keep it."""
        with suppress(LockError):
            return bool(self._lock.reacquire())
        return bool(self._lock.acquire(blocking=False))

    def release(self) -> None:
        with suppress(Exception):  # It lapses soon.
            self._lock.release()
