"""Taking over from the beats of release 0.1, which elect one leader and store version 1."""

import logging
import time

from celery_wire.brokers.base import BeatStore, StoredBeatState
from celery_wire.protocol.safety.beat_state import read_beat_state, with_version_1, write_beat_state

logger = logging.getLogger(__name__)

# One of them that stands by takes a free lock within a second, and then needs their state.
_LOCK_FREE_SECONDS = 3.0


class Upgrade:
    """Waits until none of those beats is left, and then migrates their state."""

    def __init__(self, store: BeatStore) -> None:
        self._store = store
        self._was_locked = False
        self._free_since: float | None = None

    def advance(self, stored: StoredBeatState) -> bool:
        """Take the next step. True if there was none left, so that beat may send."""
        if stored.version_1_leads and not self._was_locked:
            logger.warning("Beat stands by until every beat of the earlier release has stopped")
        self._was_locked = stored.version_1_leads
        if stored.version_1_leads or stored.version_1 is None:
            self._free_since = None
            return not stored.version_1_leads
        if self._free_since is None:
            self._free_since = time.monotonic()
        if time.monotonic() - self._free_since >= _LOCK_FREE_SECONDS:
            state = with_version_1(read_beat_state(stored.state), stored.version_1, time.time())
            if self._store.commit(write_beat_state(state), []) is not None:
                # One of them that starts later then counts from its start, and repeats no tick.
                self._store.delete_version_1()
        return False
